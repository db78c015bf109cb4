"""Reads operands that would come from DRAM again and again by way of a shared scratchpad, which gets them once."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from simaccel.compiler.plan import Plan, Stage, Tile
from simaccel.program.commands import DRAM


def mirrored(plan: Plan, pad: str, groups: Collection[int]) -> Plan | None:
    """The plan with those groups' tensors copied to `pad` first, or None if a group has none in DRAM."""
    copies: list[Stage] = []
    stages: list[Stage] = []
    for stage in plan.stages:
        if stage.action == "load" and stage.home.memory == DRAM and stage.output.group in groups:
            home = stage.home
            mirror = Tile(home.dtype, (), pad, entire=True, copy_of=home, serves=stage.output.group)
            copies.append(Stage("load", (), [home], mirror))
            stage = replace(stage, inputs=[replace(home, memory=pad, mirror=mirror)])
        stages.append(stage)
    return replace(plan, stages=copies + stages) if {copy.output.serves for copy in copies} == {*groups} else None
