"""Maps each distinct layer once: chooses among the ways to stage it, each with its best tiling."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from simaccel.compiler.choices import NO_PINS, Pins
from simaccel.compiler.mirrors import mirrored
from simaccel.compiler.nest import Nest
from simaccel.compiler.plan import GROUPS, A, B, Homes, Plan, Tiling
from simaccel.compiler.pricing import product_of
from simaccel.compiler.search import Leads, Search, fits
from simaccel.compiler.staging import make_plan
from simaccel.errors import MappingError
from simaccel.hardware import Hardware, costs
from simaccel.program.commands import DRAM

_WORTH_COPYING = 0.9  # of the score: a smaller gain may be the estimate's error

Capacity = tuple[int, ...]  # the bytes of each scratchpad that tiles may use


class Mapped(NamedTuple):
    plan: Plan
    tiling: Tiling


def _score(mapped: Mapped) -> float:
    return mapped.tiling.score


class Mapper:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.capacity: Capacity = tuple(pad.size for pad in hardware.scratchpads.values())
        self._leads: dict[object, Leads] = defaultdict(Leads)
        self._searches: dict[object, tuple[Search, list[tuple[Capacity, bool, Tiling | None]]]] = {}

    def _search(self, plan: Plan, pins: Pins) -> tuple[Search, list[tuple[Capacity, bool, Tiling | None]]]:
        key = (plan.key, None if pins is NO_PINS else repr(pins))
        if key not in self._searches:
            self._searches[key] = Search(plan, self.hardware, pins, self._leads[plan.work, key[1]]), []
        return self._searches[key]

    def _tile(self, plan: Plan, pins: Pins, capacity: Capacity, read_once: bool) -> Tiling | None:
        search, known = self._search(plan, pins)
        for room, once, tiling in known:
            # The best for more room is the best for less too, if it fits.
            if once == read_once and fits(capacity, room) and (tiling is None or fits(tiling.footprint, capacity)):
                return tiling
        known.append((capacity, read_once, search.best(capacity, read_once)))
        return known[-1][-1]

    def plans(self, nest: Nest, homes: Homes, pins: Pins) -> list[Plan]:
        """The ways to stage a nest, the usual one first."""
        plan = make_plan(nest, self.hardware, homes)
        product = plan.product
        if product is None:
            if pins.unit or pins.shared:
                raise MappingError(f"is no product, and so has no choice of {'unit' if pins.unit else 'shared'!r}")
            return [plan]
        work = product_of(plan, product, plan.extents)
        peak, macs = costs.matrix_peak(self.hardware, work.a, work.b), work.batch * work.m * work.n * work.k
        plain = not plan.serial and work.sparsity is None
        if pins.unit == "vector" and not plain:
            raise MappingError("cannot run on the vector unit")
        # Only where it might win, and never past the array's peak, so that utilisation keeps its meaning.
        on_vector = costs.vector_cost(self.hardware, [("mac", work.a)], macs, "add", macs / work.k).occupancy
        might_win = work.batch > 1 and macs / peak <= on_vector < 2 * costs.matrix_cost(self.hardware, *work).occupancy
        plans = [plan] * (pins.unit != "vector")
        if pins.unit == "vector" or (plain and might_win and pins.unit is None):
            plans.append(make_plan(nest, self.hardware, homes, on_vector=True))
        return plans

    def fits(self, plan: Plan) -> bool:
        """Whether the smallest tiles fit."""
        smallest = [extent if whole else 1 for extent, whole in zip(plan.extents, plan.whole)]
        return fits(tuple(map(int, self._search(plan, NO_PINS)[0].needs(smallest))), self.capacity)

    def best(self, nest: Nest, plans: list[Plan], homes: Homes, pins: Pins, capacity: Capacity) -> Mapped | None:
        options = []
        for plan in plans:
            # A layer that fits on chip whole reads each operand once.
            whole = tuple(map(int, self._search(plan, pins)[0].needs([*plan.extents])))
            read_once = self.hardware.cores == 1 and not pins.tile and fits(whole, capacity)
            variants = [plan]
            loads = (stage.home for stage in plan.stages if stage.action == "load")
            if read_once and any(len(dim.terms) > 1 for home in loads if home.memory == DRAM for dim in home.dims):
                on_vector = plan.product is not None and plan.product.counts_macs
                variants.append(make_plan(nest, self.hardware, homes, on_vector, entire=True))
            tilings = ((variant, self._tile(variant, pins, capacity, read_once)) for variant in variants)
            options += [Mapped(variant, tiling) for variant, tiling in tilings if tiling is not None]
        best = min(options, key=_score, default=None)
        return best and self._through_shared(best, pins, capacity)

    def _through_shared(self, direct: Mapped, pins: Pins, capacity: Capacity) -> Mapped:
        """Where DRAM sets the pace by sending operands more than once, a shared scratchpad may send them instead."""
        plan, tiling = direct
        shared = [(room, name) for (name, pad), room in zip(self.hardware.scratchpads.items(), capacity) if pad.shared]
        if pins.shared and not shared:
            raise MappingError("is mapped through a shared scratchpad, and there is none")
        if not shared or plan.product is None or pins.shared == ():
            return direct
        room, pad_name = max(shared)
        if pins.shared:
            options, choices = list[Mapped](), [{*map(GROUPS.index, pins.shared)}]
        else:
            if tiling.memory <= tiling.cycles / 2 or not self._search(plan, pins)[0].rereads(tiling):
                return direct
            options, choices = [direct], [{A, B}, {A}, {B}]
        for variant in filter(None, (mirrored(plan, pad_name, groups) for groups in choices)):
            found = self._tile(variant, pins, capacity, read_once=False)
            if found and (pins.shared or found.score < _WORTH_COPYING * tiling.score):
                options.append(Mapped(variant, found))
        if not options:
            raise MappingError(f"cannot have {', '.join(pins.shared or ())} in {room:,} B of {pad_name!r}")
        return min(options, key=_score)

    def refusal(self, plan: Plan, pins: Pins) -> MappingError:
        return self._search(plan, pins)[0].refusal(self.capacity)
