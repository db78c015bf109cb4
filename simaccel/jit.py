"""How kernels are compiled and cached."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numba
import platformdirs
from llvmlite import binding as llvm
from numba import extending, types
from numba.core import caching, codegen, compiler, serialize, typed_passes, untyped_passes
from numba.core.runtime import rtsys

from simaccel.compiling import announce
from simaccel.errors import SimaccelError
from simaccel.files import atomic_write

_PACKAGE = Path(__file__).parent
_STARTED = time.time()
_IMPORT = re.compile(rb"^from simaccel([\w.]*) import (\([^)]*|.*)", re.MULTILINE)

intrinsic: Any = extending.intrinsic  # whose stubs do not know that callers leave out the first argument


@functools.cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """A file's source and, if it holds kernels, the modules of ours that it imports."""
    source, modules = path.read_bytes(), []
    if _STARTED < path.stat().st_mtime <= time.time():  # this process may be running the text from before an edit
        source += repr(_STARTED).encode()
    if path != Path(__file__) and re.search(rb"numba|simaccel\.jit|functional\.native", source):
        for module, names in _IMPORT.findall(source):
            parent = _PACKAGE.joinpath(*module.decode().split("."))
            modules += [parent / name for name in re.findall(r"\w+", names.decode())] if parent.is_dir() else [parent]
    return source, [file for module in modules if (file := module.with_suffix(".py")).exists()]


@functools.cache
def _source_digest(path: Path) -> str:
    """Covers all that a file's kernels may have compiled into them."""
    paths = [path]
    for known in paths:
        paths += [module for module in dict.fromkeys(_read(known)[1]) if module not in paths]
    return hashlib.sha256(b"".join(_read(known)[0] for known in paths)).hexdigest()


@functools.cache
def _folder() -> Path:
    """Where kernels are kept. A user with no home to write in, as in many containers, gets a temporary folder."""
    usual = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("simaccel"))
    with contextlib.suppress(OSError):
        usual.mkdir(parents=True, exist_ok=True)
    if os.access(usual, os.W_OK) or os.name != "posix":
        return usual
    with contextlib.suppress(OSError):
        spare = Path(tempfile.gettempdir(), f"simaccel-{os.getuid()}")
        spare.mkdir(mode=0o700, exist_ok=True)
        status = spare.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # kernels are code: nobody else may plant one
            return spare
    return usual


class _Cache(caching.NullCache):
    """One file for each compiled function, named after all that it depends on.

    Numba's own cache misses edits to a callee in another file, and has an index that two processes can garble.
    """

    compiling: ClassVar[int] = 0  # functions under way: callees compile within their callers

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.digest = _source_digest(Path(function.__code__.co_filename))

    def _path(self, arguments: Any, context: Any) -> Path:
        config: Any = numba.config
        host = sys.version, numba.__version__, context.codegen().magic_tuple(), config.BOUNDSCHECK
        key = hashlib.sha256(repr((self.digest, self.function.__qualname__, arguments, host)).encode())
        return _folder() / f"{self.function.__name__}-{key.hexdigest()[:24]}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            content = self._path(sig, target_context).read_bytes()
            symbols, (name, kind, (code, bitcode)), *rest = pickle.loads(content)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._count(1)
            return None
        # Setting up the whole compiler would take longer than most runs. Code needs only the runtime, if it calls that.
        if b"NRT_" in content:
            rtsys.initialize(target_context)
        # Most of the rest would go on parsing the bitcode, which only a caller that is being compiled needs.
        target_context.codegen()._engine._defined_symbols.update(symbols)
        empty = llvm.parse_assembly("").as_bitcode()
        loaded = compiler.CompileResult._rebuild(target_context, (name, kind, (code, empty)), *rest)
        loaded.library._get_module_for_linking = functools.cache(lambda: llvm.parse_bitcode(bitcode))
        return loaded

    def save_overload(self, sig: Any, cres: Any) -> None:
        self._count(-1)
        if cres.library.has_dynamic_globals:
            return
        path = self._path(sig, cres.target_context)
        module = cres.library._get_module_for_linking()
        symbols = [item.name for item in (*module.functions, *module.global_variables) if not item.is_declaration]
        with contextlib.suppress(OSError, SimaccelError):  # with nowhere to write, each process compiles anew
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path, "wb") as file:
                file.write(serialize.dumps((symbols, *cres._reduce())))

    @classmethod
    def _count(cls, change: int) -> None:
        cls.compiling += change
        if cls.compiling == (change > 0):
            announce(change > 0)


class _CalleeCode(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Each caller optimises a copy of its own, so machine code for this one would never run."""
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        """A kernel that cannot allocate has no comprehension and no array expression, and looking for them is slow."""
        (pipeline,) = super().define_pipelines()
        idle = untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites
        pipeline.passes = [step for step in pipeline.passes if self.state.flags.nrt or step[0] not in idle]
        return [pipeline]


class _CalleeCompiler(_Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _CalleeCode(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Compiler}
CALLEE_OPTIONS = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": _CalleeCompiler}


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit`, cached in the user's cache folder, so that a read-only install compiles once too.

    A nested function is cached only once it has a `__qualname__` that tells its variants apart.
    """
    if function is None:
        return functools.partial(kernel, **options)
    compiled: Any = numba.njit(nogil=True, **(_OPTIONS | options))(function)
    if "<locals>" not in function.__qualname__ and not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        compiled._cache = _Cache(function)
    return compiled


callee = kernel(**CALLEE_OPTIONS)  # only other kernels can call it, and it allocates nothing
inlined = kernel(**CALLEE_OPTIONS, forceinline=True)


@intrinsic
def keep_loops_rolled(typing: Any) -> Any:
    """For a kernel whose loops are short or full already. Unrolled, they take longer both to compile and to run."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.none(), emit
