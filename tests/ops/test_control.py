import numpy as np
import pytest

import simaccel as sa
from simaccel import ops
from simaccel.compiler import compile_graph
from tests.ops.through_commands import assert_close, assert_same, int32, normal, run, simulate

ONE = np.float32([1])


def double(x):
    return x * 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"times": 4}, 16),
        ({"times": 10, "until": lambda x: x > 5}, 8),
        ({"until": lambda x: x > 100}, 128),
        ({"times": 5, "until": lambda x: x > 0}, 2),  # the flag is tested after a round
        ({"times": 3, "until": lambda x: x[:0] > 0}, 8),  # an empty flag never stops
        ({"times": 9, "until": lambda x: ops.concat([x * 0, (x > 3) * 256.0])}, 4),  # any element, of any type
        ({"times": 0}, 1),
    ],
)
def test_repeat_loop_examples(options, expected):
    assert_same(run(lambda x: ops.repeat_loop(double, x, **options), ONE), [expected], np.float32)


@pytest.mark.parametrize(
    ("shape", "times", "expected"), [((2, 5, 8), None, 32), ((2, 5, 8), 3, 8), ((2, 0, 8), None, 1)]
)
def test_axis_mode_has_a_round_for_each_slice(shape, times, expected):
    got = run(
        lambda x, over: ops.repeat_loop(lambda x, _: x * 2, x, over=over, axis=1, times=times), ONE, normal(*shape)
    )
    assert got == expected


def test_slices_come_in_order():
    over = normal(30, 4, 50)
    got = run(
        lambda over: ops.repeat_loop(lambda x, own: x * 2 + own, ops.fill([30, 50], 0.0), over=over, axis=-2), over
    )
    assert_close(got, np.einsum("atb,t->ab", over, [8, 4, 2, 1]))


@pytest.mark.parametrize("times", [0, 3])
def test_the_count_can_be_an_input(times):
    assert run(lambda x, n: ops.repeat_loop(double, x, times=n), ONE, int32(times)) == 2**times


def test_inner_loops_start_afresh():
    def outer(x):
        return ops.repeat_loop(lambda x: x + 1, x, times=5, until=lambda x: x % 4 == 0) * 2

    assert run(lambda x: ops.repeat_loop(outer, x, times=3), ONE) == 56  # 1..4, 8..12, 24..28


def test_state_can_be_nested_and_change_places():
    def fibonacci(state):
        a, b = state["pair"]
        return {"rounds": state["rounds"] + 1, "pair": (b, a + b)}

    got = run(lambda x: ops.repeat_loop(fibonacci, {"pair": (x * 0, x), "rounds": 0}, times=10), ONE)
    assert [value.item() for value in got] == [55, 89, 10]


def test_an_early_exit_costs_fewer_cycles():
    def cycles(bound):
        x = np.ones((40, 50), np.float32)
        return simulate(
            lambda x, bound: ops.repeat_loop(double, x, times=20, until=lambda x: x > bound), x, bound
        ).cycles

    three, ten, twenty = map(cycles, np.float32([5, 1000, 1e9]))
    assert (twenty - ten) / (ten - three) == pytest.approx(10 / 7, rel=0.1)


def test_a_loop_is_not_unrolled():
    def commands(times):
        graph = sa.Graph()
        graph.output("y", ops.repeat_loop(double, graph.input("x", (8,)), times=times))
        return len(compile_graph(graph, sa.load_config("tiny")).commands())

    assert commands(10) == commands(10_000)


@pytest.mark.parametrize(
    ("options", "body", "message"),
    [
        ({}, double, "count or a stop flag"),
        ({"times": -1}, double, "0 or more"),
        ({"times": 2}, lambda x: ops.concat([x, x]), "keep its state"),
        ({"times": 2}, lambda x: (x, x), "one tensor"),
        ({"over": normal(2), "axis": 1}, double, "no axis 1"),
    ],
)
def test_bad_loops_are_refused(options, body, message):
    with pytest.raises(sa.SimaccelError, match=message):
        ops.repeat_loop(body, ONE, **options)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_stacks_each_rounds_output(reverse):
    x = normal(6, 40)
    total, sums = run(lambda x: ops.scan(lambda s, own: (s + own, s + own), x[0] * 0, x, reverse=reverse), x)
    assert_close(total, x.sum(0))
    assert_close(sums, x[::-1].cumsum(0)[::-1] if reverse else x.cumsum(0))


def by_cond(x, flag):
    return ops.cond(flag, lambda x: x @ x @ x, lambda x: -x, x)


def by_switch(x, flag):
    if_false, if_true = ops.switch(x, flag)
    return ops.merge([-if_false, if_true @ x @ if_true])


@pytest.mark.parametrize("build", [by_cond, by_switch])
def test_only_the_chosen_side_runs(build):
    x = normal(16, 16)
    taken, skipped = simulate(build, x, True), simulate(build, x, False)
    assert_close(taken.outputs["y0"], x @ x @ x)
    assert_close(skipped.outputs["y0"], -x)
    assert (taken.macs, skipped.macs) == (2 * 16**3, 0)


@pytest.mark.parametrize(("outer", "inner", "expected"), [(True, True, 4), (True, False, 22), (False, True, -1)])
@pytest.mark.parametrize("at_once", [False, True])
def test_switches_nest(outer, inner, expected, at_once):
    def build(x, outer, inner):
        no, yes = ops.switch(x, outer)
        yes_no, yes_yes = ops.switch(yes * 2, inner)
        sides = [yes_no + 20, ops.repeat_loop(lambda y: y + yes, yes_yes, times=2)]
        return ops.merge([*sides, -no] if at_once else [ops.merge(sides), -no])

    assert run(build, ONE, outer, inner) == expected


def test_a_dead_output_is_refused():
    assert run(lambda x, flag: ops.switch(x, flag)[1], ONE, True) == 1
    with pytest.raises(sa.SimaccelError, match="without a merge"):
        run(lambda x, flag: ops.switch(x, flag)[1], ONE, False)
