"""For users' own test suites."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from simaccel.api import simulate

if TYPE_CHECKING:
    from simaccel.analysis.result import Result
    from simaccel.hardware.loader import Config


def assert_correct(workload: Any, config: Config | None = None, **options: Any) -> Result:
    """`simulate(..., check=True)` as an assertion: it raises CheckError, naming the first layer that differs."""
    __tracebackhide__ = True  # pytest then blames the caller's line
    result = simulate(workload, config, **{**options, "check": True})
    result.raise_if_failed()
    return result
