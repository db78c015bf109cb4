import numpy as np
import pytest

from simaccel.errors import ConfigError, SimaccelError
from simaccel.hardware import Cost, Unit, load_config
from simaccel.program.commands import Custom


def scaled_softmax(x, mask, out, parameters):
    weights = np.exp(parameters[0] * (x - x.max())) * mask
    out[:] = weights / weights.sum()


def overrun(x, out, parameters):
    out[len(out)] = 0


def interpreted(x, out, parameters):
    out[:] = eval("x")


class RowUnit(Unit, kind="rows_under_test"):
    def cost(self, operator, dtype, rows, row_length):
        return Cost(rows, rows)

    def kernel(self, operator):
        return globals()[operator]


@pytest.fixture(scope="module")
def hw():
    return load_config("edge", {"units": {"rows": {"kind": "rows_under_test"}}})


def test_a_kernel_gets_whole_rows_in_working_types(benches):
    for bench in benches(30):
        shape = bench.shape() or (3000,)
        x, target = bench.scrambled("bfloat16", shape), bench.scrambled("float32", shape)
        mask = bench.scrambled("uint4", shape, bench.some_axes(shape))
        operands = {"inputs": (x, mask), "target": target}
        bench.run(Custom(shape=shape, unit="rows", operator="scaled_softmax", parameters=(0.5,), **operands))
        weights = np.exp(0.5 * bench.view(x, shape).astype(float)) * bench.view(mask, shape).astype(float)
        with np.errstate(invalid="ignore"):
            expected = weights / weights.sum(-1, keepdims=True)
        np.testing.assert_allclose(bench.result(target)[bench.positions(target, shape)], expected, 1e-6)


@pytest.mark.parametrize(
    ("operator", "error", "message"),
    [("overrun", SimaccelError, "unit 'rows' raised IndexError"), ("interpreted", ConfigError, "compile interpreted")],
)
def test_a_faulty_kernel_is_named(bench, operator, error, message):
    x, target = (bench.whole(np.ones((2, 3), np.float32)) for _ in range(2))
    with pytest.raises(error, match=message):
        bench.run(Custom(shape=(2, 3), unit="rows", operator=operator, inputs=(x,), target=target))
