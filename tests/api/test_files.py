import csv
import errno
import os

import ml_dtypes
import numpy as np
import pytest

from simaccel import SimaccelError
from simaccel.array_files import read_array, write_arrays
from simaccel.files import atomic_write, write_csv


@pytest.mark.parametrize(
    ("fault", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), SimaccelError)]
)
def test_a_write_that_fails_leaves_the_old_file_alone(tmp_path, fault, raised):
    path = tmp_path / "good"
    path.write_text("old")
    with pytest.raises(raised), atomic_write(path) as file:
        file.write("half")
        raise fault
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["good"]


def test_a_write_keeps_links_and_permissions(tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.touch(0o600)
    link.symlink_to(private)
    with atomic_write(link) as file:
        file.write("new")
    assert (link.is_symlink(), private.read_text(), private.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(pipe) as file:
        file.write("through")
    assert os.read(reader, 100) == b"through"
    os.close(reader)


def test_csv_cells_are_never_formulas(tmp_path):
    cells = ["=1+1", " @x", "-a", "+b", "-1.5", -2, 'a,"b"\nc', None]
    write_csv(tmp_path / "t.csv", [{"=name": cell} for cell in cells])
    with open(tmp_path / "t.csv", newline="") as file:
        read = [row[0] for row in csv.reader(file)]
    assert read == ["'=name", "'=1+1", "' @x", "'-a", "'+b", "-1.5", "-2", 'a,"b"\nc', ""]


def test_types_that_npz_lacks_are_widened_with_a_note(tmp_path):
    notes = write_arrays(tmp_path / "o.npz", {"a/b": np.array([1.5], ml_dtypes.bfloat16), "n": np.array(3)})
    stored = np.load(tmp_path / "o.npz")
    assert (stored["a/b"].dtype, stored["a/b"][0], stored["n"].shape) == (np.float32, 1.5, ())
    assert len(notes) == 1


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_arrays_of_any_shape_are_read(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.ones(shape, np.int8))
    assert read_array(tmp_path / "a.npy").shape == shape


def test_a_header_that_promises_more_than_the_file_has_is_refused(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(SimaccelError, match=r"a\.npy"):
        read_array(tmp_path / "a.npy")
