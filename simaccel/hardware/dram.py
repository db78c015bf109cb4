"""The `kind: banked` DRAM section, the devices that it names, and a quick estimate of a transfer's cost."""

from __future__ import annotations

import functools
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from simaccel.hardware.quantities import Size
from simaccel.hardware.section import BadKey, Section, laid_over, one_of
from simaccel.integers import ceil_div
from simaccel.limits import MAX_MEMORY_BYTES
from simaccel.paths import CONFIGS
from simaccel.suggestions import suggest
from simaccel.yaml_files import read_yaml


def _power_of_two(count: int) -> int:
    if count & count - 1:
        raise ValueError("must be a power of two")
    return count


Clocks = Annotated[int, Field(strict=True, ge=1, le=2**20)]
Channels = Annotated[int, Field(strict=True, ge=1, le=1024)]
Few = Annotated[int, Field(strict=True, ge=1, le=16), AfterValidator(_power_of_two)]
Many = Annotated[int, Field(strict=True, ge=1, le=2**24), AfterValidator(_power_of_two)]
AddressField = Annotated[str, one_of("column", "bank_group", "bank", "rank")]


class Geometry(Section):
    """How many of each there are in the level above. A column is one burst."""

    rank: Few
    bank_group: Few
    bank: Few
    row: Many
    column: Many


class Timings(Section):
    """In DRAM clocks, under JEDEC's names without the t. RRD and WTR are those between bank groups."""

    burst: Clocks  # on the data bus
    CL: Clocks
    CWL: Clocks
    RCD: Clocks
    RP: Clocks
    RAS: Clocks
    RTP: Clocks
    WR: Clocks
    CCD_L: Clocks
    RRD: Clocks
    FAW: Clocks
    WTR: Clocks
    RTRS: Clocks
    RFC: Clocks
    REFI: Clocks

    @property
    def activate_gap(self) -> int:
        """The spacing of activations that a rank can keep up."""
        return max(self.RRD, ceil_div(self.FAW, 4))

    @property
    def refresh_stall(self) -> int:
        return self.RTP + self.RP + self.RFC + self.RCD


class Controller(Section):
    """Bursts that can wait, in each channel: reads and writes have a `queue` each, and then each bank has one."""

    queue: Annotated[int, Field(strict=True, ge=1, le=128)]
    bank_queue: Annotated[int, Field(strict=True, ge=1, le=32)]


class Device(Section):
    technology: str
    validated: bool = False
    channels: Channels
    interleave_bytes: Many  # that go to one channel before the next takes its turn
    clock_ns: Annotated[float, Field(ge=0.01, le=1000)]
    burst_bytes: Many
    geometry: Geometry
    mapping: tuple[AddressField, ...]  # the address within a channel, lowest bits first; the row comes last
    timing: Timings
    controller: Controller

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if len(self.mapping) != 4 or len(set(self.mapping)) != 4:
            raise BadKey("mapping", "must name each of column, bank_group, bank and rank once")
        if self.interleave_bytes < self.burst_bytes:
            raise BadKey("interleave_bytes", "must be at least burst_bytes")
        if self.timing.refresh_stall >= self.timing.REFI:
            raise BadKey("timing.REFI", "leaves no time between refreshes")
        return self

    @property
    def striped_groups(self) -> int:
        """How many bank groups neighbouring bursts go round."""
        return 1 if self.shift("bank_group") else self.geometry.bank_group

    def shift(self, field: str) -> int:
        """The lowest bit of a field, in a burst's number within its channel."""
        below = self.mapping[: [*self.mapping, "row"].index(field)]
        return sum(getattr(self.geometry, name).bit_length() - 1 for name in below)


def device_names() -> list[str]:
    return sorted(path.stem for path in CONFIGS.glob("dram/*.yaml"))


@functools.cache
def _named(name: str) -> dict[str, Any]:
    if name not in device_names():
        raise ValueError(f"names no device; {suggest(name, device_names())}")
    return _extended(read_yaml(CONFIGS / "dram" / f"{name}.yaml"))


def _extended(own: dict[str, Any]) -> dict[str, Any]:
    """A device that differs from a validated one is not validated."""
    if "extends" not in own:
        return own
    merged = laid_over(_named(str(own["extends"]).lower()) | {"validated": False}, own)
    del merged["extends"]
    return merged


class BankedDram(Section):
    """`device` is the name of a file in configs/dram, or a mapping like one. `channels` and `capacity` replace its own.

    If `hashed`, higher address bits stir the choice of channel and bank, so that no stride keeps hitting the same.
    """

    kind: Literal["banked"] = "banked"
    device: Device
    channels: Channels | None = None
    hashed: bool = False
    capacity: Size | None = Field(None, validate_default=True)

    @field_validator("device", mode="before")
    @classmethod
    def _look_up(cls, device: Any) -> Any:
        if isinstance(device, Device):
            return device
        return _extended(device) if isinstance(device, dict) else _named(str(device).lower())

    @field_validator("capacity")
    @classmethod
    def _that_of_the_device(cls, capacity: int | None, info: ValidationInfo) -> int | None:
        if capacity or (device := info.data.get("device")) is None:
            return capacity
        channel = device.geometry.row * device.burst_bytes << device.shift("row")
        return min(channel * (info.data.get("channels") or device.channels), MAX_MEMORY_BYTES)

    @property
    def channel_count(self) -> int:
        return self.channels or self.device.channels

    @property
    def technology(self) -> str:
        return self.device.technology

    @property
    def validated(self) -> bool:
        return self.device.validated and not self.hashed

    @property
    def burst_bytes(self) -> int:
        return self.device.burst_bytes

    @property
    def bandwidth(self) -> float:
        """The peak, in bytes a second."""
        return self.channel_count * self.burst_bytes / (self.device.timing.burst * self.device.clock_ns * 1e-9)

    @property
    def latency(self) -> float:
        """Seconds for one burst to be read from a closed bank."""
        timing = self.device.timing
        return (1 + timing.RCD + timing.CL + timing.burst) * self.device.clock_ns * 1e-9

    @property
    def stripe_bytes(self) -> int:
        """Those that lie in one row of each of the banks that neighbouring bursts go to."""
        return self.channel_count * self.burst_bytes * self.device.geometry.column << self.device.shift("column")

    def estimate(self, runs: Any, run_bytes: Any, stride_bytes: Any, outstanding: int | None = None) -> tuple[Any, Any]:
        """Seconds of the DRAM that a strided transfer uses up, and seconds that it takes with `outstanding` bursts.

        Counts may be arrays. The first run is taken to be aligned. The latency of the last burst is not included.
        """
        device, timing = self.device, self.device.timing
        burst, channels, piece = device.burst_bytes, self.channel_count, device.interleave_bytes
        run = np.maximum(run_bytes, 1.0)
        stride = np.where(runs > 1, np.maximum(np.abs(stride_bytes), 1.0), 2.0**40)
        whole_stride = stride.astype(np.int64)
        alignment = (whole_stride & -whole_stride).astype(np.float64)

        def blocks(size: float) -> Any:
            """How many aligned blocks of `size` a run touches, on average."""
            grain = np.minimum(alignment, size)
            return (np.ceil(run / grain) - 1) * (grain / size) + 1

        def reach(touched: Any, size: int, count: int, hashed: bool) -> Any:
            """Over how many of `count` interleaved blocks the runs spread: a power of two as a stride misses some."""
            if count == 1:
                return 1.0
            missed = 1 if hashed else np.minimum(np.maximum(alignment / size, 1), count & -count)
            return np.maximum(np.minimum(touched * np.minimum(count / missed, runs), count), 1)

        stripe = self.stripe_bytes
        columns = stripe // (channels * burst)
        in_bursts, in_pieces, in_stripes = blocks(burst), blocks(piece) if channels > 1 else 1.0, blocks(stripe)
        bursts, groups = runs * in_bursts * (run_bytes > 0), reach(in_bursts, burst, device.striped_groups, False)
        used_channels = reach(in_pieces, piece, channels, self.hashed)
        stripes = np.minimum(runs * in_stripes, np.ceil(((runs - 1.0) * stride + run) / stripe))
        rows = stripes * groups * np.where(stride < stripe, used_channels, np.minimum(in_pieces, channels))
        rows = np.minimum(np.maximum(rows, 0), bursts)
        banks = groups * reach(in_stripes, stripe, (1 << device.shift("row")) // columns, self.hashed)
        hits = (bursts / np.maximum(rows, 1) - 1) * max(timing.burst, timing.CCD_L)
        row_cycle = np.maximum(timing.RAS, timing.RCD + timing.RTP + hits) + timing.RP
        opening = rows * np.maximum(timing.activate_gap, row_cycle / banks * (stripes > banks / groups))
        # Opening rows hides behind the data only in part, and the less the closer the two times are.
        alone = busy = np.hypot(bursts * np.maximum(timing.burst, timing.CCD_L / groups), opening) / used_channels
        if outstanding:
            delayed = np.minimum(bursts, rows * outstanding)  # by a row miss; about half of it shows
            waiting = bursts * (1 + timing.CL + timing.burst) + delayed * ((timing.RP + timing.RCD) / 2)
            alone = np.maximum(busy, waiting / outstanding)
        seconds = device.clock_ns * 1e-9 * timing.REFI / (timing.REFI - timing.refresh_stall)
        return busy * seconds, alone * seconds
