"""The mapper measures a tile from its plan, and timing from its command. Both must see the same transfer."""

from dataclasses import replace

import numpy as np
import pytest

from simaccel import ops
from simaccel.compiler import compile_graph, pipeline
from simaccel.compiler.choices import load_choices
from simaccel.compiler.driver import Compiler
from simaccel.compiler.pricing import Prices
from simaccel.program.commands import Program
from simaccel.timing import time_program
from tests.compiler.chips import chip, graph_of

LAYERS = {
    "whole": lambda x: -x,
    "planes": lambda x: -x[:, :3],
    "short rows": lambda x: -x[:, :, :5],
    "rows apart": lambda x: -x[:, ::2],
    "single elements": lambda x: -x[:, :, ::8],
    "backwards": lambda x: -x[:, :, ::-1],
    "rows backwards": lambda x: -x[:, ::-1],
    "planes swapped": lambda x: x.transpose(1, 0, 2),
    "transposed": lambda x: x.transpose(0, 2, 1),
    "border above": lambda x: ops.pad(x, [0, 0, 2, 1, 0, 0]),
    "border all round": lambda x: ops.pad(x, [1, 1, 1, 1, 1, 1]),
    "halo": lambda x: ops.max_pool(x[None], (3, 3), 1),
    "gathered rows": lambda x: ops.gather(x, np.int32([3, 0, 5]), 1),
    "gathered elements": lambda x: ops.gather(x, np.int32([3, 0, 5]), 2),
}
DRAM = {"kind": "fixed", "bandwidth": "16 B/cycle", "latency": "40 cycles"}
LIMITS = {
    "bursts": {"dram": DRAM | {"burst": 64}},
    "beats": {"dram": DRAM, "dma": {"bandwidth": "12 B/cycle", "setup": "7 cycles"}},
    "requests": {"dram": DRAM, "dma": {"outstanding": 2}},
    "link": {"dram": DRAM, "interconnect": {"kind": "bus", "bandwidth": "3 B/cycle", "latency": "5 cycles"}},
    "port": {"dram": DRAM, "scratchpads": {"spad": {"size": "1 MiB", "bandwidth": "8 B/cycle"}}},
}


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_tile_alone_is_moved_in_the_time_that_the_mapper_expects(layer, limit):
    graph, hardware = graph_of(LAYERS[layer], (4, 6, 24)), chip(**LIMITS[limit])
    (only,) = compile_graph(graph, hardware).layers()
    compiler = Compiler(graph, hardware, load_choices({"layers": {only.name: {"tile": only.tiling["extent"]}}}))
    commands = compiler.emit(fused := compiler.fuse()).commands()
    ((plan, tiling),) = fused.placer.chosen.values()
    prices = Prices(plan, hardware, np.array(tiling.sizes)[:, None]).table[0]
    expected = prices[:, pipeline.FULL] + prices[:, pipeline.DELAY]
    timed = [time_program(Program("alone", [replace(command, waits=[])]), hardware).cycles for command in commands]
    indices = 2 * (layer.startswith("gathered") and limit == "port")  # the mapper leaves out their 12 B at the port
    assert timed == pytest.approx(expected.tolist(), abs=indices)
