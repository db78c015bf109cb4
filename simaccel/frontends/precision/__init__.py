from simaccel.frontends.precision.spec import Precision, parse_precision


class NarrowedGraph: ...


def apply_precision(graph, wanted):
    assert wanted == Precision(), "--precision lands at about 16:50"
    return graph
