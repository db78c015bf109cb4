"""Mistakes in timing that other simulators have made, through the whole pipeline."""

import pytest

import simaccel as sa
from tests.timing.programs import machine, pipe


@pytest.mark.parametrize(
    ("workload", "side", "macs"),
    [("conv:h=18,w=18,cin=16,cout=32,kernel=3", 16, 1_179_648), ("gemm:m=4,n=4,k=4", 1, 64)],
)
def test_an_array_does_no_more_than_its_pes_can(workload, side, macs):
    result = sa.simulate(f"{workload},dtype=int8", machine(matrix={"rows": side, "cols": side}, vector={"lanes": 1}))
    assert result.macs == macs
    assert result.cycles >= macs / side**2
    assert result.utilization <= 1


def test_ample_bandwidth_leaves_no_memory_stall():
    pads = {role: {"size": "64 KiB", "holds": [role]} for role in ("input", "weight", "output")}
    chip = {"scratchpads": pads, "matrix": {"rows": 32, "cols": 32}, "vector": {"lanes": 32}}
    workload = "conv:h=224,w=224,cin=3,cout=96,kernel=11,stride=4,dtype=int8"
    ideal = sa.simulate(workload, machine(**chip))
    assert ideal.macs == 101_616_768 and ideal.cycles >= 99_236
    assert ideal.timing.causes["matrix"] + ideal.timing.causes["vector"] == ideal.cycles
    ladder = [sa.simulate(ideal.program, machine(dram=pipe(2**step), **chip)).cycles for step in range(11)]
    assert [*ladder, ideal.cycles] == sorted([*ladder, ideal.cycles], reverse=True)


def test_a_smaller_scratchpad_reads_more_and_takes_longer():
    chip = {"dram": pipe(1), "matrix": {"rows": 16, "cols": 16}}
    small, large = (
        sa.simulate("gemm:m=256,n=256,k=256,dtype=int8", machine(scratchpads={"spad": {"size": size}}, **chip))
        for size in ("8 KiB", "1 MiB")
    )
    assert (large.dram_read_bytes, small.dram_read_bytes > 350_000) == (131_072, True)
    assert small.cycles > large.cycles >= 131_072 + 4 * 256**2
