"""How kernels are compiled and cached."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs

_SHARED_SOURCES = [Path(__file__).with_name(name) for name in ("jit.py", "dtypes.py", "elementwise.py")]


@functools.cache
def _cache_folder(package: Path) -> str:
    """Numba sees edits to a kernel's own file only, so the folder is named after every kernel file beside it."""
    sources = (path.read_bytes() for path in sorted(package.glob("*.py")))
    kernels = [source for source in sources if b"numba" in source or b"simaccel.jit" in source]
    digest = hashlib.sha256(b"".join(kernels + [path.read_bytes() for path in _SHARED_SOURCES]))
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("simaccel")
    return str(Path(root, digest.hexdigest()[:16]))


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit`, cached in the user's cache folder, so that a read-only install compiles once too."""
    if function is None:
        return functools.partial(kernel, **options)
    config: Any = numba.config
    users_folder = config.CACHE_DIR
    config.CACHE_DIR = _cache_folder(Path(function.__code__.co_filename).parent)
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    finally:
        config.CACHE_DIR = users_folder
