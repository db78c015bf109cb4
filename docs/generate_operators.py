"""Rewrites the lists at the end of operators.md from the code: `python docs/generate_operators.py`."""

import inspect
import itertools
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from simaccel import ops
from simaccel.frontends.onnx import bindings

PAGE = Path(__file__).with_name("operators.md")
MARK = "<!-- What follows is written by generate_operators.py. -->\n"


def row(function: Callable[..., Any]) -> str:
    def short(parameter: inspect.Parameter) -> str:
        default = parameter.default
        text = str(parameter.replace(annotation=parameter.empty))
        return f"{parameter.name}={default.__name__}" if inspect.isfunction(default) else text

    parameters = list(inspect.signature(function).parameters.values())
    listed = list(map(short, parameters))
    kinds = [parameter.kind for parameter in parameters]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        listed.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    meaning = " ".join((function.__doc__ or "").split()).replace("|", r"\|")
    return f"| `{function.__name__}({', '.join(listed)})` | {meaning} |"


def listing(names: list[str]) -> str:
    return textwrap.fill(", ".join(names) + ".", 120)


def page() -> str:
    lines = ["## ONNX operators with a binding", ""]
    own = {key: binding for key, binding in bindings().items() if binding.function.__module__.startswith("simaccel.")}
    for domain, keys in itertools.groupby(sorted(own), key=lambda key: key[0]):
        lines += [f"In `{domain or 'ai.onnx'}`:", listing([op_type for _, op_type in keys]), ""]
    lines += ["## SMAUG's types", "", listing(list(ops.smaug.OPERATORS)), "", "## Functions in `sa.ops`"]
    for name, module in sorted(sys.modules.items()):
        if not name.startswith("simaccel.ops.") or not hasattr(module, "__all__"):
            continue
        family = [getattr(ops, function) for function in sorted(module.__all__)]
        lines += ["", f"### {name.rpartition('.')[2].capitalize()}", "", inspect.getdoc(module), ""]
        lines += ["| Operator | Result |", "|---|---|", *map(row, family)]
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
