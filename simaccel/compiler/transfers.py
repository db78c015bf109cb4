"""Makes DMA commands that the configured DMA can run: merged axes, and loops over what a descriptor cannot hold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from simaccel.hardware import Hardware, costs
from simaccel.integers import row_major
from simaccel.program.commands import Access, Buffer, Copy, Indexed, Item, Loop, Transfer
from simaccel.program.expr import Index, Variable, bounds, maximum, minimum

_OPERANDS = ("source", "indices", "target")


def counted_loop(name: str, rounds: Index) -> Loop:
    return Loop(Variable(name, 0, max(bounds(rounds)[1] - 1, 0)), rounds)


def _operands(command: Transfer) -> dict[str, Access]:
    return {name: getattr(command, name) for name in _OPERANDS if hasattr(command, name)}


def _borders(command: Transfer) -> tuple[list[Index], list[Index]]:
    none = (0,) * len(command.shape)
    return list(getattr(command, "before", ()) or none), list(getattr(command, "after", ()) or none)


def _merged(command: Transfer) -> Transfer:
    """Without axes of one element, and with an axis joined to the next where that is contiguous with it."""
    operands, (before, after) = _operands(command), _borders(command)
    shape, kept = list(command.shape), list[int]()
    for axis, extent in enumerate(command.shape):
        plain = before[axis] == 0 and after[axis] == 0
        if plain and extent == 1:
            continue
        whole = plain and kept
        if (
            whole
            and isinstance(extent, int)
            and all(x.strides[kept[-1]] == x.strides[axis] * extent for x in operands.values())
        ):
            outer = kept.pop()
            shape[axis], before[axis], after[axis] = (x[outer] * extent for x in (shape, before, after))
        kept.append(axis)
    if len(kept) == len(shape):
        return command
    changes: dict[str, Any] = {n: x._replace(strides=tuple(x.strides[a] for a in kept)) for n, x in operands.items()}
    if isinstance(command, Copy) and command.before:
        changes |= {"before": tuple(before[axis] for axis in kept), "after": tuple(after[axis] for axis in kept)}
    return replace(command, shape=tuple(shape[axis] for axis in kept), **changes)


def _peeled(command: Transfer, axis: int) -> tuple[Loop, Transfer]:
    """A loop over one axis, and the command for one position on it. Cores share the loop, so it runs its longest."""
    extent, (before, after) = command.shape[axis], _borders(command)
    loop = counted_loop("row", bounds(extent)[1])
    position = loop.index.value
    present = maximum(minimum(extent - position, 1), 0)
    changes: dict[str, Any] = {}
    for name, access in _operands(command).items():
        inside = position - before[axis] if name == "source" else position
        changes[name] = access._replace(offset=access.offset + inside * access.strides[axis])
    if isinstance(command, Copy) and command.before:
        outside = maximum(before[axis] - position, position + 1 + after[axis] - extent)
        before[axis], after[axis] = minimum(maximum(outside, 0), present), 0
        changes |= {"before": tuple(before), "after": tuple(after)}
    return loop, replace(command, shape=(*command.shape[:axis], present, *command.shape[axis + 1 :]), **changes)


def legalized(command: Transfer, hardware: Hardware) -> Item:
    command, dma = _merged(command), hardware.dma
    if dma.dimensions is None and dma.stride_zero:
        return command
    axes = [axis for axis, extent in enumerate(command.shape) if bounds(extent)[1] > 1]
    repeated = [a for a in axes if isinstance(command, Copy) and not dma.stride_zero and not command.source.strides[a]]
    # A run is contiguous; single elements at a stride take a dimension more.
    strided = bool(axes) and any(x.strides[axes[-1]] != 1 for n, x in _operands(command).items() if n != "indices")
    if not repeated and len(axes) + (strided and not isinstance(command, Indexed)) <= (dma.dimensions or math.inf):
        return command
    loop, inner = _peeled(command, (repeated or axes)[0])
    loop.body.append(legalized(inner, hardware))
    return loop


def repeat(source: Buffer, target: Buffer, hardware: Hardware) -> tuple[str, list[Item]]:
    """Tile a whole tensor by the cheaper of one descriptor that reads it again and again, and doubling copies."""
    shape, whole = source.shape, target.shape
    own, strides = row_major(shape), tuple(row_major(whole))
    doubling = [Copy(shape=shape, source=Access(source, 0, tuple(own)), target=Access(target, 0, strides))]
    box = list(shape)
    for axis in reversed(range(len(shape))):
        while box[axis] < whole[axis]:
            part = (*box[:axis], min(box[axis], whole[axis] - box[axis]), *box[axis + 1 :])
            place = Access(target, box[axis] * strides[axis], strides)
            doubling.append(Copy(shape=part, source=Access(target, 0, strides), target=place))
            box[axis] += part[axis]
    options = {"doubling": [legalized(copy, hardware) for copy in doubling]}
    direct = Copy(
        shape=tuple(n for extent, full in zip(shape, whole) for n in (full // extent, extent)),
        source=Access(source, 0, tuple(n for stride in own for n in (0, stride))),
        target=Access(target, 0, tuple(n for extent, stride in zip(shape, strides) for n in (extent * stride, stride))),
    )
    if isinstance(descriptor := legalized(direct, hardware), Copy):
        options["stride 0"] = [descriptor]
    return min(options.items(), key=lambda option: cycles_of(option[1], hardware))


def cycles_of(items: Sequence[Item], hardware: Hardware) -> float:
    """Of copies that each wait for the one before."""
    total = 0.0
    for item in items:
        if isinstance(item, Loop):
            total += bounds(item.rounds)[1] * cycles_of(item.body, hardware)
        elif isinstance(item, Copy) and item.source.buffer and item.target.buffer:
            shape = [bounds(extent)[1] for extent in item.shape]
            contiguous = bool(shape) and item.source.strides[-1] == item.target.strides[-1] == 1
            run, dtype = shape[-1] if contiguous else 1, item.target.buffer.dtype
            stride = item.target.strides[-2] if contiguous and len(shape) > 1 else 1
            ends = item.source.buffer.memory, item.target.buffer.memory
            cost = costs.transfer_cost(hardware, *ends, math.prod(shape) // run, dtype.bytes(run), dtype.bytes(stride))
            total += float(cost.dma + cost.latency)
    return total
