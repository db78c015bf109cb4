"""What generating with a language model gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from simaccel.analysis import text
from simaccel.analysis.result import PYTHON_ONLY, Result
from simaccel.analysis.text import binary_size, scaled
from simaccel.files import StrPath

ROLES = ("weights", "scales", "kv", "activations")


def bytes_by_role(result: Result) -> dict[str, int]:
    return dict.fromkeys(ROLES, 0) | result.dram.bytes_by_role


@dataclass(kw_only=True, repr=False, eq=False)
class LlmResult(Result):
    """The fields of a `Result` cover the prefill and all decode steps, on one chip. docs/llm.md describes the rest."""

    prompt: int
    generate: int
    batch: int
    chips: int
    time_to_first_token: float
    tokens_per_second: float
    energy_per_token: float
    bytes: dict[str, int]
    bytes_per_decode_step: dict[str, int]
    link_bytes: int
    tokens: list[list[int]] | None

    prefill: Result = field(metadata=PYTHON_ONLY)
    decode: Result = field(metadata=PYTHON_ONLY)
    timed_passes: dict[str, Result] = field(metadata=PYTHON_ONLY)  # the first of each phase, as it was run

    def totals(self) -> dict[str, Any]:
        dropped = ("prompt", "generate", "batch", "chips", "tokens")
        return {key: value for key, value in super().totals().items() if key not in dropped}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"prefill": self.prefill.totals(), "decode": self.decode.totals()}

    def headline(self) -> dict[str, str]:
        return {
            "first token": scaled(self.time_to_first_token, "s"),
            "tokens a second": f"{self.tokens_per_second:,.2f}",
            "energy a token": scaled(self.energy_per_token, "J"),
            **super().headline(),
        }

    def write_report(self, path: StrPath) -> None:
        from simaccel.analysis.report.run import write_report

        sections = {"Prefill": self.prefill, "Decode": self.decode}
        sections |= {f"One {phase} pass, as timed": run for phase, run in self.timed_passes.items()}
        write_report(path, self.title, sections, self.headline(), self.notes)

    def to_text(self, width: int = 1000, all_layers: bool = False) -> str:
        def phase(result: Result) -> str:
            return f"utilisation {result.utilization:.1%}, bound by {text.words(result.bound_by)}"

        headline, step = self.headline(), self.bytes_per_decode_step
        lines = [
            (
                "first token",
                f"{headline['first token']} for {self.batch} x {self.prompt} tokens; {phase(self.prefill)}",
            ),
            ("decode", f"{headline['tokens a second']} tokens/s; {phase(self.decode)}"),
            ("energy a token", headline["energy a token"]),
            ("bytes a step", ", ".join(f"{role} {binary_size(size)}" for role, size in step.items())),
            *([("links", f"{self.chips} chips, each sending {binary_size(self.link_bytes)}")] * (self.chips > 1)),
            *(("tokens", " ".join(map(str, row))) for row in self.tokens or ()),
        ]
        return f"{super().to_text(width, all_layers)}\n\n{text.facts(lines, width)}"
