import simaccel as sa


def chip(size="1 MiB", array=16, bandwidth="16 B/cycle", **sections):
    """One scratchpad, a fixed pipe to DRAM, and nothing else that binds."""
    return sa.load_config(
        {
            "clock": "1 GHz",
            "dram": {"kind": "fixed", "bandwidth": bandwidth},
            "scratchpads": {"spad": {"size": size}},
            "matrix": {"rows": array, "cols": array},
            "vector": {"lanes": 16},
            **sections,
        }
    )


def graph_of(function, *shapes, dtype="float32"):
    graph = sa.Graph()
    graph.output("y", function(*(graph.input(f"x{number}", shape, dtype) for number, shape in enumerate(shapes))))
    return graph
