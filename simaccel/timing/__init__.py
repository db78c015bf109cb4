"""When each command of a program runs, and what it waits for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from simaccel.collector import uncollected
from simaccel.program.tables import Tables
from simaccel.timing.result import Timing

if TYPE_CHECKING:
    from simaccel.hardware import Hardware
    from simaccel.program.commands import Program, Record
    from simaccel.program.walker import Chunk

__all__ = ["Timing", "time_program"]


@uncollected()
def time_program(
    program: Program,
    hw: Hardware,
    record: Record | None = None,
    *,
    tables: Tables | None = None,
    exact: bool = False,
    keep_runs: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Timing:
    """Time a program, following what the data decided if there is a `record`.

    Long steady loops are extrapolated unless `exact`. With `keep_runs` the result has the times of every timed run.
    """
    from simaccel.program.walker import Walker
    from simaccel.timing.accounts import Accounts
    from simaccel.timing.demands import Demands
    from simaccel.timing.machine import Machine, chunk_rows
    from simaccel.timing.notes import notes
    from simaccel.timing.shortcuts import Planner

    tables = tables or Tables(program)
    plan = Planner(tables, hw, record, exact)
    scalars = record.scalars if record and tables.is_steered else None

    def chunks() -> Iterator[Chunk]:
        for chunk in Walker(tables, scalars=scalars, shortcuts=plan.shortcuts, rows=chunk_rows(tables.cores)):
            if progress:
                progress(min(chunk.first / max(plan.runs, 1), 1))
            yield chunk

    timing = None
    while timing is None or plan.lengthen(timing.doubt):
        demands = Demands(tables, hw, record.indices if record else None)
        accounts = Accounts(demands, keep_runs, bool(plan.shortcuts))
        machine = Machine(demands, chunks(), accounts.retire, plan.thinning)
        machine.run_to_end()
        timing = accounts.close(machine.memory, plan.thinning)
    timing.notes = list(notes(demands, timing, accounts.timed_commands, plan.thinning, record))
    if progress:
        progress(1.0)
    return timing
