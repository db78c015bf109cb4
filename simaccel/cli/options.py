"""The options that subcommands share, so that each means the same everywhere, and what reads them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from simaccel.errors import SimaccelError
from simaccel.files import is_trace_file, require_writable, watching_reads

if TYPE_CHECKING:
    from simaccel.hardware import Hardware

WORKLOAD_HELP = (
    "An .onnx file, a built-in name, gemm:m=8,n=8,k=8, conv:..., net.py:build, a layer .csv or a trace .yaml."
)

Workload = Annotated[str, Argument(metavar="WORKLOAD", help=WORKLOAD_HELP)]
WorkloadOrModel = Annotated[str, Argument(metavar="WORKLOAD", help="As for `run`, or a language model as for `llm`.")]
Config = Annotated[str, Option("--config", "-c", metavar="CONFIG", help="A preset's name, or a hardware file.")]
OptionalConfig = Annotated[
    str | None,
    Option(
        "--config", "-c", metavar="CONFIG", help="A preset's name, or a hardware file.  [default: a trace's, or edge]"
    ),
]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the config.")]
Dim = Annotated[list[str] | None, Option("--dim", metavar="NAME=N", help="Bind a symbolic dimension.")]
Prompt = Annotated[
    int | None, Option("--prompt", metavar="N", help="A language model's tokens of prompt.  [default: 128]")
]
Generate = Annotated[
    int | None, Option("--generate", metavar="N", help="Its tokens to generate, the prefill's included.  [default: 32]")
]
Batch = Annotated[
    int | None, Option("--batch", metavar="N", help="The dimension `batch`: sequences or images at once.")
]
Chips = Annotated[
    int | None, Option("--chips", metavar="N", help="Split a language model over this many linked chips.")
]
Precision = Annotated[
    str | None, Option("--precision", metavar="SPEC", help="One type, or by role: weights=int4,activations=bf16.")
]
Exact = Annotated[bool, Option("--exact", help="Time every command: extrapolate nothing.")]
Check = Annotated[bool, Option("--check", help="Verify the program, and hold its values against a reference.")]
Input = Annotated[list[str] | None, Option("--input", metavar="NAME=FILE.npy", help="Give an input's values.")]
_SEED = Option("--seed", metavar="N", min=0, help="Seeds built-in weights, and inputs not given.")
Seed = Annotated[int, _SEED]
OptionalSeed = Annotated[int | None, _SEED]
Mapping = Annotated[Path | None, Option("--mapping", metavar="FILE", help="Pin tilings, or switch fusions off.")]
Plugin = Annotated[list[Path] | None, Option("--plugin", metavar="FILE.py", help="Load operators or units.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
Csv = Annotated[Path | None, Option("--csv", metavar="FILE", help="Write the table as CSV.")]
Report = Annotated[Path | None, Option("--report", metavar="FILE.html", help="Write a report that works offline.")]
AllLayers = Annotated[bool, Option("--all-layers", help="Print every layer of a long table.")]


command_scope = contextlib.ExitStack()  # closed when the command ends


def pairs(option: str, items: Iterable[str] | None) -> dict[str, str]:
    """`KEY=VALUE` arguments by key. Of two with one key, the later holds."""
    found: dict[str, str] = {}
    for item in items or ():
        key, _, value = (part.strip() for part in item.partition("="))
        if not key or not value:
            raise SimaccelError(f"{option} takes a name, '=' and a value, not {item!r}")
        found.pop(key, None)
        found[key] = value
    return found


def dimensions(dim: list[str] | None, **sizes: int | None) -> dict[str, Any]:
    """What `--dim` names, and those of the `sizes` with options of their own that were given."""
    found = pairs("--dim", dim)
    for name, value in found.items():
        if not value.isdecimal() or len(value) > 18:
            raise SimaccelError(f"--dim {name} must be a whole number, not {value!r}")
    given = {name: size for name, size in sizes.items() if size is not None}
    for name in given.keys() & found.keys():
        if given[name] != int(found[name]):
            raise SimaccelError(f"--{name} {given[name]} contradicts --dim {name}={found[name]}")
    return {name: int(value) for name, value in found.items()} | given


def arrays(given: list[str] | None) -> dict[str, Any] | None:
    """What `--input` names. None, if nothing, asks for no values."""
    if not given:
        return None
    from simaccel.array_files import read_array

    return {name: read_array(path) for name, path in pairs("--input", given).items()}


def hardware(config: Any, settings: list[str] | None = None, plugins: list[Path] | None = None) -> Hardware:
    """The config with `--set` applied. Plugins load first, since they may add keys."""
    from simaccel.hardware import load_config
    from simaccel.plugins import load_plugins

    load_plugins(plugins or [])
    return load_config(config, overrides=pairs("--set", settings))


def workload_and_hardware(
    workload: str, config: str | None, settings: list[str] | None, plugins: list[Path] | None
) -> tuple[Any, Hardware]:
    """Without a config, a trace is read now, for the one that it names."""
    if config is not None or not is_trace_file(workload):
        return workload, hardware("edge" if config is None else config, settings, plugins)
    from simaccel.api import default_config, load

    trace = load(workload)
    return trace, hardware(default_config(trace), settings, plugins)


def require_outputs(*paths: Path | None, keep: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before the long work, outputs that cannot be written or would replace each other or a file in `keep`.

    An output that proves to be read too, as a model's weights or a config's base may be, is refused as it is opened.
    """
    named = [str(argument) for argument in keep if argument]
    scripts = [text.rpartition(":")[0] for text in named]  # net.py:build
    inputs = [text.partition("=")[2] for text in named]  # x=x.npy
    taken = {os.path.realpath(path) for path in (*named, *scripts, *inputs) if os.path.isfile(path)}
    for path in filter(None, paths):
        if os.path.realpath(path) in taken:
            raise SimaccelError(f"cannot write {str(path)!r}: this command reads or writes that file already")
        taken.add(os.path.realpath(path))
        require_writable(path)
    replaced = {os.path.realpath(path): path for path in paths if path and os.path.isfile(path)}

    def refuse_if_replaced(read: str) -> None:
        if path := replaced.get(os.path.realpath(read)):
            raise SimaccelError(f"cannot write {str(path)!r}: this command reads that file")

    if replaced:
        command_scope.enter_context(watching_reads(refuse_if_replaced))
