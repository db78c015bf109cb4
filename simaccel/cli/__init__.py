"""The command line: a module for each subcommand, holding a function of the same name."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from simaccel.cli import interrupts, options, terminal
from simaccel.errors import SimaccelError
from simaccel.version import __version__

_SUBCOMMANDS = ("run", "compare", "explain", "inspect", "lower", "llm", "sweep", "search", "calibrate", "list")
_MODULES = {"search": "sweep"}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"simaccel {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Simulate a neural network on an accelerator: cycle counts backed by checked tensors."""


def _application(first_argument: str) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_root)
    for name in [first_argument] if first_argument in _SUBCOMMANDS else _SUBCOMMANDS:
        module = importlib.import_module(f"simaccel.cli.{_MODULES.get(name, name)}")
        command = getattr(module, name, None) or getattr(module, f"{name}_")
        app.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(command)
    return app


def invoke(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit status."""
    output = terminal.one_json_object() if "--json" in arguments else contextlib.nullcontext()
    try:
        with options.command_scope, output, interrupts.never_lost():
            try:
                _application(arguments[0] if arguments else "")([*arguments], prog_name="simaccel")
            except MemoryError:
                raise SimaccelError("this run needs more memory than the host has") from None
    except SystemExit as stop:
        return int(stop.code or 0)
    except SimaccelError as error:
        print(f"simaccel: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def main() -> None:
    gc.set_threshold(500_000)  # imports and compilation make many objects and next to no garbage
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or idle BLAS threads spin through a short run
    status = invoke(sys.argv[1:])
    gc.freeze()  # spares a last collection at exit
    sys.exit(status)
