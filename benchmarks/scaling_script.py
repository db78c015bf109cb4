"""The cases of `scaling.py` that use the Python API, with the interpreter as a user's script finds it."""

import sys

from scaling_inputs import deep

import simaccel as sa


def graph(nodes: int) -> None:
    sa.simulate(deep(nodes), check=True)


def trace(commands: int) -> None:
    """Built with derived waits, written, read back and run."""
    builder, rows = sa.Builder("flat", "tiny"), commands // 3 + 1
    x, y, row = builder.input("x", (rows, 8)), builder.output("y", (rows, 8)), builder.buffer("row", "spad", (8,))
    for i in range(rows):
        builder.copy(x[i], row)
        builder.vector(2 * row, row)
        builder.copy(row, y[i])
    sa.write_trace(builder.trace(), "a.yaml")
    sa.simulate("a.yaml")


if __name__ == "__main__":
    {"graph": graph, "trace": trace}[sys.argv[1]](int(sys.argv[2]))
