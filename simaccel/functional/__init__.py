"""Runs a program's commands on simulated memories, for its tensors and for what the data decided."""

from simaccel.functional.execution import Execution, execute
from simaccel.functional.memory import check_fits

__all__ = ["Execution", "check_fits", "execute"]
