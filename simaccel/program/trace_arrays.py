"""The `.npz` file beside a trace, which holds its large arrays. It has no pickles, and is read only for values."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from simaccel.array_files import add_array
from simaccel.errors import WorkloadError
from simaccel.program.commands import Buffer
from simaccel.program.trace import Values


def write_arrays(file: IO[bytes], arrays: Mapping[str, tuple[Buffer, Values]]) -> None:
    """One array at a time, as `numpy.savez` would need them all at once."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, (buffer, load) in arrays.items():
            array = np.asarray(load(), buffer.dtype.numpy).reshape(buffer.shape)
            add_array(archive, key, array.view(_stored_type(buffer)))


def read_array(path: Path, key: str, buffer: Buffer) -> np.ndarray:
    """The header is held against the buffer before anything is allocated."""
    wanted = _stored_type(buffer)
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
            np.lib.format.read_magic(member)
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(member)
            if (shape, dtype) != (buffer.shape, wanted):
                raise ValueError(f"it is {dtype}{list(shape)}, not {wanted}{list(buffer.shape)}")
            flat = np.frombuffer(member.read(math.prod(shape) * wanted.itemsize), buffer.dtype.numpy)
            return flat.reshape(shape, order="F" if by_column else "C")
    except (OSError, KeyError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise WorkloadError(f"cannot read {key!r} from {path}: {getattr(error, 'strerror', None) or error}") from None


def _stored_type(buffer: Buffer) -> np.dtype:
    """Types that NumPy lacks are stored as their bits."""
    dtype = buffer.dtype.numpy
    return dtype if hasattr(np, buffer.dtype.value) else np.dtype(f"u{dtype.itemsize}")
