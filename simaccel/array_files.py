"""Users' inputs and outputs, in NumPy's file formats. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from tokenize import TokenError

import numpy as np

from simaccel.elementwise import widen
from simaccel.errors import WorkloadError
from simaccel.files import StrPath, atomic_write


def read_array(path: StrPath) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")  # so that a header's word on the size is never acted on
    except OSError as error:
        raise WorkloadError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise WorkloadError(f"{path} is not a .npy file of numbers, as numpy.save writes: {error}") from None
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def write_arrays(path: StrPath, arrays: Mapping[str, np.ndarray]) -> list[str]:
    """As `numpy.savez` does, but under any names. Gives a note on each array whose type the format lacks."""
    notes = []
    with atomic_write(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if array.dtype.type.__module__ != "numpy":
                notes.append(f"Output {name!r} is {array.dtype}, and is stored widened to {widen(array).dtype}.")
                array = widen(array)
            add_array(archive, name, array)
    return notes


def add_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    """To an `.npz` file that is being written."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
