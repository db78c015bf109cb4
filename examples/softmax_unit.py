"""What does a softmax unit buy BERT, on an `edge` with a narrow vector unit? Both runs are checked.

python examples/softmax_unit.py [TOKENS]
simaccel run bert_base --plugin examples/softmax_unit.py --set units.softmax.kind=softmax --set units.softmax.lanes=64
"""

import sys

import numpy as np

import simaccel as sa
from simaccel.hardware import Cost, Count, Duration, Unit


def softmax_row(x, out, parameters):
    """Numba compiles this. It gets one whole row at a time."""
    powers = np.exp(x - x.max())
    out[:] = powers / powers.sum()


class SoftmaxUnit(Unit, kind="softmax"):
    """Two passes over a row: the running maximum and sum, then the scaled powers. Its fields are its YAML keys."""

    operators = ("softmax",)

    lanes: Count = 32
    latency: Duration = 12

    def cost(self, operator, dtype, rows, row_length):
        occupancy = rows * 2 * np.ceil(row_length / self.lanes)
        return Cost(occupancy, occupancy + self.latency)

    def kernel(self, operator):
        return softmax_row


def compare(workload="bert_base", **dims):
    """The results without the unit and with it."""
    plain = sa.load_config("edge", overrides={"vector.lanes": 4})
    extended = sa.load_config(plain, overrides={"units.softmax": {"kind": "softmax", "lanes": 64}})
    return [sa.simulate(workload, hw, dims=dims, check=True) for hw in (plain, extended)]


if __name__ == "__main__":
    before, after = compare(sequence=int(sys.argv[1]) if len(sys.argv) > 1 else 128)
    for title, result in (("vector unit", before), ("softmax unit", after)):
        verdict = "passed" if result.check.passed else "FAILED"
        print(f"{title:>12}: {result.cycles:>13,} cycles, vector busy {result.units['vector'].busy:,}; check {verdict}")
    print(f"speed-up: {before.cycles / after.cycles:.3f}")
    sys.exit(not (before.check.passed and after.check.passed))
