"""Commands, their dependencies, the walker that unrolls them, the verifier, and trace files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from simaccel.program.tables import Tables

if TYPE_CHECKING:
    from simaccel.hardware import Hardware
    from simaccel.program.commands import Program, Record


def verify(program: Program, hw: Hardware, record: Record | None = None) -> None:
    """Prove that every order which the waits allow gives the same values, or raise ProgramError at the first fault.

    With a `record`, the path and the indices are those that the data decided. Without one, scalars are what their
    reads assume, a gather or a scatter may touch its whole table, and where scalars decide addresses, unwritten memory
    is not looked for.
    """
    from simaccel.program.legality import check_commands
    from simaccel.program.verifier import Verifier  # imports Numba

    check_commands(program, hw)
    Verifier(Tables(program), hw, record).run()
