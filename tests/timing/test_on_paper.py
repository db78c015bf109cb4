"""Timings small enough to work out by hand."""

import numpy as np
import pytest

from simaccel.dtypes import DType
from simaccel.errors import MappingError, ProgramError
from simaccel.hardware import Cost, Unit
from simaccel.program.commands import DRAM, Branch, Copy, Custom, Fill, Gather, Layer, Loop, Read, Record, Scatter
from simaccel.program.expr import CORE, Variable, minimum
from simaccel.timing import time_program
from tests.timing.programs import (
    after,
    at,
    causes,
    load,
    machine,
    matmul,
    move,
    pipe,
    run,
    spad,
    store,
    tiled_gemm,
    vector,
)  # fmt: skip

SIMPLE = {"overlap_preload": False, "overlap_folds": False, "drain": False}


def test_a_transfer_pays_setup_then_bandwidth_then_latency():
    timing = run(machine(dram=pipe(8, 30), dma={"setup": "5 cycles"}), load(800))
    assert causes(timing) == {"dma": 5, "dram_bandwidth": 100, "dram_latency": 30}
    assert (timing.cycles, timing.dram_read_bytes, timing.dram_write_bytes, timing.commands) == (135, 800, 0, 1)


def test_latency_is_paid_once_by_a_queue_and_each_time_by_a_chain():
    hw, first = machine(dram=pipe(8, 30)), load(800)
    assert run(hw, first, load(800)).cycles == 230
    assert run(hw, first, store(800, waits=after(first))).cycles == 260


def test_a_later_transfer_slows_an_earlier_one():
    """The load has half its bytes by cycle 50. Both then go at half speed, until the store's 200 bytes are through."""
    delay = vector(200)
    timing = run(machine(dram=pipe(8)), load(800), delay, store(200, waits=after(delay)), keep_runs=True)
    assert timing.runs.end.tolist() == [125, 50, 100]
    assert timing.runs.cause.tolist() == [-1, -1, 1]


def test_a_transfer_that_is_limited_elsewhere_leaves_its_share_to_others():
    """Each needs half of the DRAM at its DMA's full speed."""
    hw = machine(cores=2, dram=pipe(8), dma={"bandwidth": "4 B/cycle"})
    assert run(hw, load(400, cores=range(2))).cycles == 100


def test_loads_and_stores_share_the_channels():
    hw = machine(dma={"bandwidth": "4 B/cycle", "channels": 2})
    assert (run(hw, load(800)).cycles, run(hw, load(800), store(800)).cycles) == (100, 200)


@pytest.mark.parametrize(
    ("sections", "cycles"),
    [
        ({"dma": {"bandwidth": "16 B/cycle"}}, 10 * 2),
        ({"dma": {"bandwidth": "16 B/cycle", "row_setup": "1.5 cycles"}}, 10 * 3.5),
        ({"dma": {"bandwidth": "8 B/cycle", "width": "16 B"}}, 10 * 4),
        ({"dram": pipe(16, burst="64 B")}, 10 * 4),
    ],
)
def test_short_rows_pay_for_what_they_waste(sections, cycles):
    timing = run(machine(**sections), load(17, rows=10, pitch=100))
    assert (timing.cycles, timing.dram_read_bytes) == (cycles, 170)


def test_rows_that_touch_are_one_run_and_a_transposition_has_none():
    hw = machine(dma={"bandwidth": "16 B/cycle"})
    assert run(hw, load(17, rows=10, pitch=17)).cycles == 11
    assert run(hw, Copy(shape=(10, 17), source=at(DRAM, 17, 1), target=at("spad", 1, 10))).cycles == 170


def test_outstanding_requests_go_a_window_a_round_trip():
    timing = run(machine(dram=pipe(1000, 100), dma={"outstanding": 4}), load(10 * 64))
    assert causes(timing) == {"dram_latency": 300}


def test_a_border_is_written_but_not_read():
    copy = Copy(shape=(10, 10), source=at(DRAM, 8, 1), target=at("spad", 10, 1), before=(1, 1), after=(1, 1))
    timing = run(machine(dram=pipe(1)), copy)
    assert (timing.cycles, timing.dram_read_bytes, timing.scratchpad_bytes) == (64, 64, {"spad": 100})


def test_copies_and_fills_use_the_dram_for_each_side_that_is_in_it():
    hw = machine(dram=pipe(8), dma={"bandwidth": "16 B/cycle"})
    fills = [Fill(shape=(800,), target=at(memory, 1), value=0) for memory in (DRAM, "spad")]
    commands = [move(800, DRAM, DRAM), move(800, "spad", "spad"), *fills]
    assert [run(hw, command).cycles for command in commands] == [200, 50, 100, 50]


def test_packed_types_move_their_packed_bytes():
    copy = Copy(shape=(64, 64), source=at(DRAM, 64, 1, dtype=DType.INT4), target=at("spad", 64, 1, dtype=DType.INT4))
    assert run(machine(dram=pipe(1)), copy).cycles == 2048


@pytest.mark.parametrize(
    ("dataflow", "cycles"),
    [("ws", 5 * 3 * (2 * 4 + 8 + 33 - 2)), ("is", 5 * 5 * (2 * 4 + 8 + 17 - 2)), ("os", 9 * 3 * (4 + 8 + 19 - 2))],
)
def test_the_simplest_array_pays_fill_and_drain_for_every_fold(dataflow, cycles):
    timing = run(machine(matrix={"rows": 4, "cols": 8, "dataflow": dataflow, **SIMPLE}), matmul(33, 17, 19))
    assert (causes(timing), timing.macs) == ({"matrix": cycles}, 33 * 17 * 19)


@pytest.mark.parametrize(("drain", "cycles"), [(False, 10), (True, 14)])
def test_an_output_stationary_array_drains_row_by_row(drain, cycles):
    hw = machine(matrix={"rows": 4, "cols": 4, "dataflow": "os", "drain": drain})
    assert run(hw, matmul(4, 4, 4)).cycles == cycles


@pytest.mark.parametrize(
    ("keys", "m", "cycles"),
    [
        ({}, 100, 4 + 4 * 100 + 6),  # one preload, four folds, one fill and drain
        ({}, 1, 4 * 4 + 1 + 6),  # the preloads are the limit
        ({"shift_rows": 4}, 1, 1 + 4 * 1 + 6),
        ({"overlap_preload": False}, 100, 4 * 104 + 6),
        ({"arrays": 2}, 100, 4 + 2 * 100 + 6),
        ({"arrays": 8}, 100, 4 + 4 * 13 + 6),  # more arrays than folds: they split the rows
        ({"rates": {"int8": 0.5}}, 100, 4 + 4 * 200 + 6),
        ({"pass_rows": 4, "min_pass": "3 cycles"}, 9, 4 + 4 * (4 + 4 + 3) + 6),
        ({"kind": "dot"}, 100, 4 * 100 + 2),  # and an adder tree
    ],
)
def test_an_8_by_8_weight_on_a_4_by_4_array(keys, m, cycles):
    assert run(machine(matrix={"rows": 4, "cols": 4, **keys}), matmul(m, 8, 8)).cycles == cycles


def test_matmuls_overlap_their_fill_and_drain():
    assert run(machine(), matmul(100, 4, 4), matmul(100, 4, 4, accumulate=1)).cycles == 4 + 200 + 6


def test_sparsity_skips_the_folds_of_its_zeros():
    command = matmul(100, 4, 4, sparsity=(2, 4))
    command.shape = (100, 4, 4, 4)
    command.a, command.target = at("spad", 16, 0, 4, 1), at("spad", 4, 1, 0, 0, dtype=DType.INT32)
    command.b = command.positions = at("spad", 0, 8, 2, 1)
    timing = run(machine(matrix={"rows": 4, "cols": 4, "sparsity": ["2:4"]}), command)
    assert (timing.cycles, timing.macs, timing.ideal_matrix_cycles) == (4 + 200 + 6, 6400, 200)
    assert timing.matrix_macs == {(DType.INT8, DType.INT8): 3200}


def test_a_type_without_a_rate_is_refused():
    with pytest.raises(MappingError, match=r"no rate for float32.*--precision"):
        run(machine(matrix={"rows": 4, "cols": 4, "rates": {"int8": 1}}), matmul(4, 4, 4, DType.FLOAT32))


def test_vector_operations_take_a_pass_each_at_their_own_rates():
    hw = machine(vector={"lanes": 4, "rates": {"special": 0.25, "tanh": 0.125}})
    assert run(hw, vector(41)).cycles == 11
    assert run(hw, vector(41, "neg", "exp", "tanh")).cycles == 11 * (1 + 4 + 8)
    assert run(hw, vector(41, "neg", reduce="max")).cycles == 11 * 2 + 2


def test_double_buffering_hides_all_loads_but_the_first():
    """Each of 8 steps loads 512 bytes in 64 cycles, and multiplies for 256 with 10 more of latency. 128 to store."""
    hw = machine(dram=pipe(8))
    serial, overlapped = (time_program(tiled_gemm(16, 16, 128, 16, depth), hw) for depth in (1, 2))
    assert causes(serial) == {"matrix": 8 * 266, "dram_bandwidth": 8 * 64 + 128}
    assert causes(overlapped) == {"matrix": 8 * 256 + 10, "dram_bandwidth": 64 + 128}
    assert overlapped.engines["matrix"] == (2058, 64, 128)
    assert overlapped.engines["vector"] == (0, 0, 2250)


def test_compute_gets_what_a_transfer_leaves_of_a_port():
    """The load fills the port for 100 cycles. The vector command then needs half of it for 100."""
    timing = run(machine(scratchpads=spad(bandwidth="64 B/cycle")), vector(400), load(6400), keep_runs=True)
    assert (timing.runs.end.tolist(), causes(timing)) == ([200, 100], {"bank_conflicts": 100, "vector": 100})
    assert run(machine(scratchpads=spad(bandwidth="64 B/cycle", ports=2)), vector(400), load(6400)).cycles == 100


@pytest.mark.parametrize(("banks", "cycles"), [(4, 125), (1, 200)])
def test_a_narrow_beat_holds_a_whole_bank(banks, cycles):
    """The load takes 100 beats of 16 bytes. The vector command needs all of the port for 100 cycles."""
    hw = machine(
        scratchpads=spad(bandwidth="64 B/cycle", banks=banks), dma={"bandwidth": "16 B/cycle"}, vector={"lanes": 8}
    )
    assert run(hw, vector(800), load(1600)).cycles == cycles


def test_the_matrix_unit_is_served_before_the_vector_unit():
    """The matmul moves 400 + 16 + 1,600 bytes in its 100 cycles, and the vector command 3,200 in all."""
    timing = run(machine(scratchpads=spad(bandwidth="32 B/cycle")), matmul(100, 4, 4), vector(400), keep_runs=True)
    assert timing.runs.end.tolist() == [110, (2016 + 3200) / 32]


@pytest.mark.parametrize(("stride", "cycles"), [(1, 100), (3, 100), (2, 100), (8, 200), (16, 400), (17, 100)])
def test_a_stride_that_keeps_to_few_banks_waits_for_them(stride, cycles):
    hw = machine(scratchpads=spad(bandwidth="64 B/cycle", banks=16, ports=2))
    timing = run(hw, vector(400, stride=stride))
    assert (timing.causes["vector"], timing.causes["bank_conflicts"]) == (100, cycles - 100)


def test_a_slow_host_limits_short_commands():
    timing = run(machine(issue={"cost": "47.5 cycles", "axis_cost": "3 cycles"}), *(vector(40) for _ in range(4)))
    assert causes(timing) == {"command_issue": 202, "vector": 10}


@pytest.mark.parametrize(("depth", "cycles"), [(1, 700), (2, 600), (3, 500)])
def test_a_full_queue_holds_up_the_commands_behind_it(depth, cycles):
    hw = machine(dram=pipe(1), issue={"queues": {"load": depth}})
    assert run(hw, load(100), load(100), load(100), vector(2000)).cycles == cycles


def test_software_costs_once_at_the_start_and_between_layers():
    hw = machine(dram=pipe(1), software={"startup": "1000 cycles", "launch": "30 cycles"})
    first, second = Layer("first", "copy"), Layer("second", "neg")
    timing = run(hw, load(50, layer=first), load(50, layer=first), vector(40, layer=second))
    assert [(layer.start, layer.end, layer.cycles) for layer in timing.layers] == [(1030, 1130, 1130), (1160, 1170, 40)]
    assert causes(timing.layers[1]) == {"command_issue": 30, "vector": 10}


def test_a_layer_that_hides_behind_another_has_no_cycles():
    long, short = Layer("long", "copy"), Layer("short", "neg")
    timing = run(machine(dram=pipe(1)), load(100, layer=long), vector(40, layer=short))
    assert [(layer.cycles, layer.end) for layer in timing.layers] == [(100, 100), (0, 10)]


@pytest.mark.parametrize(("issue", "cycles"), [({}, 0), ({"cost": "5 cycles"}, 10)])
def test_nothing_starts_until_a_read_has_arrived(issue, cycles):
    flag = Variable("flag", 0, 1)
    items = [Read(source=at(DRAM), scalar=flag, assume=1), Branch(flag.value, [vector(400)], [vector(40)])]
    hw = machine(dram=pipe(1, 50), issue=issue)
    assumed, recorded = run(hw, *items), run(hw, *items, record=Record(np.array([0]), np.array([])))
    assert (assumed.cycles, recorded.cycles) == (cycles + 51 + 100, cycles + 51 + 10)
    assert "slower side" in assumed.notes[0] and not recorded.notes


def test_an_empty_run_is_free_and_stands_for_the_runs_before_it_in_its_queue():
    empty = load(0)
    hw = machine(dram=pipe(1), dma={"setup": "7 cycles"})
    timing = run(hw, load(100), empty, vector(40, waits=after(empty)))
    assert (timing.cycles, timing.commands) == (117, 2)


def test_a_gather_follows_the_recorded_indices():
    """Rows are a DRAM row of one bank apart, so each different index opens one."""
    hw = machine(dram={"kind": "banked", "device": "ddr4_3200_1ch"})
    table = at(DRAM, 0, 1)
    table.buffer.shape = (2**30,)
    gather = Gather(
        shape=(8, 64), source=table, indices=at("spad", 1, 0), target=at("spad", 64, 1), step=2**17, limit=64
    )
    same, spread = run(hw, gather, record=Record(np.array([]), np.zeros(8, np.int64))), run(hw, gather)
    assert (same.row_hits, same.row_misses, spread.row_hits, spread.row_misses) == (7, 1, 0, 8)
    assert same.cycles < spread.cycles and same.dram_read_bytes == spread.dram_read_bytes == 512
    assert "spread evenly" in spread.notes[0]


def test_a_scatter_that_combines_reads_its_target():
    sides = {"source": at("spad", 64, 1), "indices": at("spad", 1, 0), "target": at(DRAM, 0, 1)}
    timing = run(machine(dram=pipe(8)), Scatter(shape=(8, 64), **sides, step=64, limit=100, combine="add"))
    assert (timing.cycles, timing.dram_read_bytes, timing.dram_write_bytes) == (128, 512, 512)


@pytest.mark.parametrize(("kind", "cycles", "links"), [("bus", 403, 4), ("crossbar", 103, 4), ("mesh", 206, 6)])
def test_four_cores_load_through_the_interconnect(kind, cycles, links):
    """In a 2 x 2 mesh two cores share the link into each row, and the farther is two hops away."""
    hw = machine(cores=4, interconnect={"kind": kind, "bandwidth": "8 B/cycle", "latency": "3 cycles"})
    timing = run(hw, load(800, cores=range(4)))
    assert (causes(timing), timing.interconnect_bytes) == ({"interconnect": cycles}, 800 * links)


def test_a_multicast_is_read_once_when_all_its_cores_are_ready():
    hw = machine(cores=4, dram=pipe(8, 10), interconnect={"kind": "bus", "bandwidth": "8 B/cycle", "multicast": True})
    busy = vector(40 * CORE.value, cores=range(4))
    pairs = load(800, cores=range(4), multicast=CORE.value // 2 * 2, waits=after(busy))
    timing = run(hw, busy, pairs, keep_runs=True)
    assert (timing.runs.start[4:].tolist(), timing.runs.end[4:].tolist()) == ([10, 10, 30, 30], [200, 200, 220, 220])
    assert (timing.dram_read_bytes, timing.scratchpad_bytes["spad"]) == (1600, 3200 + 240 * 8)
    assert causes(timing) == {"vector": 30, "dram_bandwidth": 180, "dram_latency": 10}


def test_a_multicast_passes_over_cores_that_have_nothing_to_load():
    """Cores 0 and 2 of a 2 x 2 mesh lie one link from memory each, and core 3 two."""
    hw = machine(cores=4, interconnect={"kind": "mesh", "bandwidth": "8 B/cycle", "multicast": True})
    even = Copy(
        shape=(800 - CORE.value % 2 * 800,),
        source=at(DRAM, 1),
        target=at("spad", 1),
        cores=range(4),
        multicast=CORE.value % 2,
    )
    timing = run(hw, even, load(8, cores=range(3, 4)))
    assert (timing.dram_read_bytes, timing.interconnect_bytes) == (808, 2 * 800 + 2 * 8)
    timing = run(hw, even)
    assert (timing.cycles, timing.interconnect_bytes) == (100, 2 * 800)


def test_cores_share_a_shared_scratchpad_and_reach_each_other():
    pads = spad() | {"l2": {"size": "1 MiB", "shared": True, "bandwidth": "16 B/cycle"}}
    hw = machine(cores=4, scratchpads=pads, interconnect={"bandwidth": "8 B/cycle"})
    assert run(hw, move(800, "l2", "spad", cores=range(4))).cycles == 200
    to_first = Copy(shape=(800,), source=at("spad", 1), target=at("spad", 1, core=0), cores=range(1, 4))
    assert run(hw, to_first).cycles == 300


def test_a_cache_spares_the_dram_what_it_still_holds():
    def twice(size, **keys):
        cache = {"size": "1 KiB", "bandwidth": "32 B/cycle", **keys}
        timing = run(machine(dram=pipe(1), cache=cache), load(size), load(size))
        return timing.cycles, timing.cache_hit_bytes

    assert twice(1024) == (1024 + 32, 1024)
    assert twice(2048) == (4096, 0)


def test_a_cache_writes_back_what_it_evicts():
    hw = machine(dram=pipe(1), cache={"size": "1 KiB"})
    assert (run(hw, store(1024)).cycles, run(hw, store(1536)).cycles) == (0, 512)


def test_the_host_runs_what_the_vector_units_lack_one_at_a_time():
    hw = machine(cores=2, vector={"lanes": 4, "lacks": ["special"]}, host={"lanes": 1})
    timing = run(hw, vector(40, "neg", cores=range(2)), vector(40, "exp", cores=range(2)))
    assert (causes(timing), timing.engines["host"].busy) == ({"vector": 10, "host": 80}, 80)
    assert "host CPU ran the vector commands that use exp" in timing.notes[0]


def test_the_host_packs_strided_tiles_and_flushes_unless_the_port_is_coherent():
    host = {"repack": "2 B/cycle", "flush": "8 B/cycle"}
    strided = load(80, rows=10, pitch=100)
    assert [run(machine(host=host), command).cycles for command in (load(800), strided)] == [100, 500]
    assert run(machine(host=host, cache={"size": "64 KiB"}), strided).cycles == 400


def test_an_added_unit_has_a_queue_and_a_cause_of_its_own():
    class Sorter(Unit, kind="test_sorter"):
        operators = ("sort",)

        def cost(self, operator, dtype, rows, row_length):
            return Cost(rows * row_length, rows * row_length + 9)

        def kernel(self, operator):
            return sorted

    command = Custom(
        shape=(3, 10), unit="sorter", operator="sort", inputs=(at("spad", 10, 1),), target=at("spad", 10, 1)
    )
    try:
        timing = run(machine(units={"sorter": {"kind": "test_sorter"}}), vector(40), command)
    finally:
        del Unit.kinds["test_sorter"]
    assert (causes(timing), timing.engines["sorter"]) == ({"sorter": 39}, (39, 0, 0))


def test_a_chain_far_longer_than_the_window_loses_no_cycle():
    index = Variable("i", 0, 39_999)
    fetch = Copy(shape=(minimum(index.value + 1, 3),), source=at(DRAM, 1), target=at("spad", 1))
    work = vector(8, waits=after(fetch))
    fetch.waits = after(work)
    timing = run(machine(dram=pipe(1, 5), issue={"queue": 4}), Loop(index, 40_000, [fetch, work]), exact=True)
    assert causes(timing) == {"dram_bandwidth": 3 * 40_000 - 3, "dram_latency": 5 * 40_000, "vector": 2 * 40_000}


def test_an_empty_program_takes_no_time():
    timing = run(machine(), keep_runs=True)
    assert (timing.cycles, timing.commands, timing.layers, len(timing.runs.end)) == (0, 0, [], 0)


@pytest.mark.parametrize("command", [move(8, DRAM, "other"), load(8, cores=range(2))])
def test_a_program_for_other_hardware_is_refused(command):
    with pytest.raises(ProgramError, match="the program uses"):
        run(machine(), command)


@pytest.mark.parametrize(
    ("outstanding", "pitch", "cause"),
    [(256, 64, "dram_bandwidth"), (1, 64, "dram_latency"), (256, 2**17, "bank_conflicts")],
)
def test_time_in_banked_dram_goes_to_its_bus_its_latency_or_its_banks(outstanding, pitch, cause):
    hw = machine(dram={"kind": "banked", "device": "ddr4_3200_1ch"}, dma={"outstanding": outstanding})
    command = load(64, rows=4096, pitch=pitch)
    command.source.buffer.shape = (2**30,)
    timing = run(hw, command)
    assert timing.causes[cause] > 0.8 * timing.cycles
