"""Banked DRAM on cases that can be worked out on paper. The core runs at the DRAM's clock unless a test says not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simaccel.hardware.dram import BankedDram, device_names
from simaccel.timing.dram import BankedMemory

NEVER = 2**62
DDR4 = BankedDram(device="ddr4_3200_1ch")
T = DDR4.device.timing
FIRST_READ = 1 + T.RCD + T.CL + T.burst  # a clock in the controller, the row, the column, the bus
NEXT_GROUP, NEXT_BANK, NEXT_ROW = 64, 1 << 15, 1 << 17


def row(run_bytes, *axes, address=0, write=False, cycles=0):
    return np.array([[write, address, run_bytes, cycles, *(number for axis in axes for number in axis)]], np.int64)


def memory_for(lanes=1, dram=DDR4, cap=None, ports=None):
    return BankedMemory(dram, 1e9 / dram.device.clock_ns, [cap] * lanes, ports or range(lanes))


def finish(*rows, **options):
    memory = memory_for(len(rows), **options)
    for lane, table in enumerate(rows):
        memory.start(lane, 0, table, 0)
    return max(memory.advance(NEVER)[2] for _ in rows), memory


def test_one_burst_opens_its_row_and_crosses_the_bus():
    assert finish(row(64))[0] == FIRST_READ == 49
    assert finish(row(64, write=True))[0] == 1 + T.RCD + T.CWL + T.burst


def test_times_are_in_core_cycles():
    memory = BankedMemory(DDR4, 400e6, [None], [0])
    memory.start(0, 100, row(64), 0)
    assert memory.advance(NEVER) == (0, 100, 100 + -(-FIRST_READ // 4))


def test_a_part_of_a_burst_costs_a_whole_one():
    assert finish(row(1))[0] == FIRST_READ
    assert finish(row(2, address=63))[1].activates == 2


def test_hits_in_one_bank_group_are_a_long_column_delay_apart():
    time, memory = finish(row(64, (100, 256)))
    assert (time, memory.row_hits, memory.activates) == (FIRST_READ + 99 * T.CCD_L, 99, 1)


def test_bursts_that_go_round_the_bank_groups_fill_the_bus():
    assert finish(row(64 * 400))[0] - finish(row(64 * 200))[0] == 200 * T.burst


def test_rows_of_one_bank_are_a_row_cycle_apart():
    time, memory = finish(row(64, (50, NEXT_ROW)))
    assert (time, memory.row_hits) == (FIRST_READ + 49 * (T.RAS + T.RP), 0)


def test_a_write_recovers_before_its_row_closes():
    one, two = (finish(row(64, (count, NEXT_ROW), write=True))[0] for count in (1, 2))
    assert two - one == T.RCD + T.CWL + T.burst + T.WR + T.RP


def test_a_rank_opens_four_rows_in_each_window():
    time, _ = finish(row(64, (50, NEXT_ROW), (4, NEXT_BANK), (4, NEXT_GROUP)))
    assert time == pytest.approx(800 * T.FAW / 4, rel=0.08)


def test_a_row_hit_overtakes_an_older_miss():
    assert finish(row(64, (2, 256), (2, NEXT_ROW)))[1].activates == 2


def test_one_outstanding_burst_pays_the_latency_each_time():
    assert finish(row(64, (20, 256)), cap=1)[0] == FIRST_READ + 19 * (1 + T.CL + T.burst)


def test_the_cap_carries_over_to_the_next_transfer():
    memory = memory_for(cap=1)
    memory.start(0, 0, row(64), 0)
    assert memory.advance(NEVER) == (0, 0, FIRST_READ)
    memory.start(0, 0, row(64, address=256), 0)
    assert memory.advance(NEVER) == (0, FIRST_READ, FIRST_READ + 1 + T.CL + T.burst)


def test_refresh_stalls_a_burst_and_closes_its_row():
    memory = memory_for()
    for time in (0, T.REFI):
        memory.start(0, time, row(64), 0)
        done = memory.advance(NEVER)[2]
    assert memory.activates == 2
    assert done == T.REFI + T.RTP + T.RP + T.RFC + FIRST_READ - 1


def test_a_read_after_a_write_waits_for_the_bus_to_turn():
    def second_done(write_first):
        memory = memory_for(2)
        memory.start(0, 0, row(128), 0)  # opens both rows
        memory.advance(NEVER)
        memory.start(0, 1000, row(64, write=write_first), 0)
        memory.start(1, 1001, row(64, address=NEXT_GROUP), 0)
        return {lane: done for lane, _, done in (memory.advance(NEVER) for _ in range(2))}[1]

    assert second_done(True) - second_done(False) == pytest.approx(T.CWL + T.burst + T.WTR, abs=T.burst)


@pytest.mark.parametrize("channels", [1, 2, 3, 12])
@pytest.mark.parametrize("device", device_names())
def test_a_long_read_gets_the_peak_less_refresh(device, channels):
    dram = BankedDram(device=device, channels=channels)
    timing, size = dram.device.timing, channels << 22
    achieved = size / (finish(row(size), dram=dram)[0] * dram.device.clock_ns * 1e-9)
    assert 0.97 * (1 - timing.refresh_stall / timing.REFI) < achieved / dram.bandwidth < 1


def test_a_stride_can_miss_all_channels_but_one_unless_addresses_are_hashed():
    plain, hashed = (BankedDram(device="hbm2_8ch", hashed=hashed) for hashed in (False, True))
    column = row(256, (256, 2048))
    assert finish(column, dram=plain)[0] == pytest.approx(1024 * 2, rel=0.03)
    assert finish(column, dram=hashed)[0] < 1024 * 2 / 5


def test_streams_that_meet_in_a_bank_are_parted_by_hashing():
    streams = [row(1 << 20, address=lane << 24) for lane in range(4)]
    plain, hashed = (
        finish(*streams, dram=BankedDram(device="hbm2_8ch", hashed=on), cap=256)[0] for on in (False, True)
    )
    assert hashed < 1.25 * (4 << 20) / 256 < plain


def test_lanes_on_one_port_share_its_rate():
    slow = [row(6400, address=lane * NEXT_BANK, cycles=4000) for lane in range(2)]
    assert finish(*slow, ports=[0, 1])[0] == pytest.approx(4000, abs=FIRST_READ)
    assert finish(*slow, ports=[0, 0])[0] == pytest.approx(8000, abs=FIRST_READ)


def test_a_transfer_that_starts_late_does_not_hold_up_earlier_ones():
    memory = memory_for(2, ports=[0, 0])
    memory.start(0, 0, row(64, cycles=10), 0)
    memory.start(1, 5000, row(64, cycles=10), 0)
    assert memory.advance(NEVER) == (0, 10, FIRST_READ)
    memory.start(0, 100, row(64, cycles=10), 0)
    assert memory.advance(NEVER) == (0, 110, 101 + T.CL + T.burst)


def test_nothing_is_issued_past_the_horizon():
    memory = memory_for(cap=1)
    memory.start(0, 0, row(64, (3, 256)), 0)
    assert memory.advance(FIRST_READ - 1)[:2] == (-1, FIRST_READ)
    assert memory.activates + memory.row_hits == 1


def test_listed_offsets_time_as_the_same_strides_do():
    memory = memory_for()
    advance = memory.advance  # the machine holds on to it
    memory.start_listed(0, 0, row(100, (3, 500), address=8), 0, 4096 + 70_000 * np.arange(40))
    assert advance(NEVER)[2] == finish(row(100, (40, 70_000), (3, 500), address=4104))[0]


def test_128_lanes_take_turns():
    dram = BankedDram(device="hbm2_8ch", hashed=True)
    memory = memory_for(128, dram, cap=8)
    for lane in range(128):
        memory.start(lane, 0, row(1 << 14, address=lane << 14), 0)
    lanes, released, done = zip(*(memory.advance(NEVER) for _ in range(128)))
    assert sorted(lanes) == list(range(128))
    assert list(released) == sorted(released)
    assert min(done) > max(done) / 2


streams = st.tuples(
    st.integers(1, 3000),
    st.lists(st.tuples(st.integers(1, 12), st.integers(-(2**14), 2**20)), max_size=3),
    st.integers(2**20, 2**30),
    st.booleans(),
    st.integers(0, 3000),
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(device_names()),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from([None, 1, 3, 15, 64]),
    st.lists(streams, min_size=1, max_size=5),
)
def test_every_burst_is_served_and_no_limit_is_beaten(device, channels, hashed, cap, streams):
    dram = BankedDram(device=device, channels=channels, hashed=hashed)
    rows = [row(run, *axes, address=at, write=write, cycles=cycles) for run, axes, at, write, cycles in streams]
    time, memory = finish(*rows, dram=dram, cap=cap)
    bursts = 0
    for run, axes, address, _, cycles in streams:
        starts = np.array(address + sum(np.ix_(*(stride * np.arange(count) for count, stride in axes))))
        bursts += ((starts + run - 1) // dram.burst_bytes - starts // dram.burst_bytes + 1).sum()
        assert time >= cycles - 1
    assert memory.row_hits + memory.activates == bursts
    assert memory.row_hits >= 0
    assert time >= bursts * dram.device.timing.burst / channels
    assert time == finish(*rows, dram=dram, cap=cap)[0]


@pytest.mark.parametrize("device", ["ddr4_3200_2ch", "lpddr4_2400", "hbm2_8ch"])
def test_the_estimate_follows_the_model(device):
    dram, ratios = BankedDram(device=device), []
    for run in (16, 64, 200, 1024, 8192):
        for stride in (2 * run, 3 * run + 64, 16384, 50_000, 1 << 20):
            for cap in (8, 64):
                timed = finish(row(run, (600, stride)), dram=dram, cap=cap)[0] * dram.device.clock_ns * 1e-9
                ratios.append((dram.estimate(600, run, stride, cap)[1] + dram.latency) / timed)
    assert np.abs(np.log(ratios)).mean() < 0.2
    assert 0.45 < min(ratios) < max(ratios) < 2.2
