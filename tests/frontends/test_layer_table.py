import math
import random

import numpy as np
import pytest

from simaccel.errors import WorkloadError
from simaccel.frontends.layer_table import load_layer_table
from simaccel.graph import evaluate
from simaccel.graph.primitives import Contract

HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,"
CLEAN = f"{HEADER}\nstem, 9, 11, 3, 5, 2, 4, 2,\nhead, 4, 4, 1, 1, 8, 6, 1,\n"
MACS = {"stem": 4 * 4 * 3 * 5 * 2 * 4, "head": 4 * 4 * 8 * 6}


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "net.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_layer_table(tmp_path / "net.csv")

    return load


def macs(graph):
    nodes = [node for node in graph.nodes() if isinstance(node.primitive, Contract)]
    return {n.origin.name: math.prod(n.primitive.extents(*(x.shape for x in n.inputs)).values()) for n in nodes}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(", ", ",\xa0").replace("\n", "\r\n"),
        CLEAN.replace(",\n", "\n").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").upper().replace("STEM", "stem").replace("HEAD", "head"),
        "My network\n\n" + CLEAN.replace("\nhead", "\n,,,,,,,,\nSecond half,\n\thead"),
        CLEAN.replace("2,\nhead", "2,#dw, 7\nhead"),
        CLEAN.replace("Strides,", "Strides,,Eh").replace("2,\nhead", "2,,4\nhead"),
        CLEAN.replace("Strides,", "Strides, Batch Size,").replace("IFMAP Height", "IFMAP Width"),
        CLEAN.replace("9,", '"9.0",'),
        CLEAN + "Total, 13, 15, 4, 6, 10, 10, 3,",
        CLEAN.removeprefix(HEADER),
        CLEAN.replace("\nhead", f"\n{HEADER}\nhead"),
        "Strides,Layer,IFMAP Height,IFMAP Width,Filter Width,Filter Height,Num Filter,Channels\n"
        "2,stem,9,11,5,3,4,2\n1,head,4,4,1,1,6,8",
    ],
)
def test_tables_as_people_save_them_read_alike(load, text):
    assert macs(load(text)) == MACS


def test_a_convolution_is_unpadded_int8_and_channels_last(load):
    graph = load(CLEAN)
    x = np.random.default_rng(0).integers(-128, 128, (1, 9, 11, 2), np.int8)
    output = graph.outputs["stem"]
    got, weight = evaluate([output, output.node.inputs[1]], {graph.inputs["stem.input"]: x})
    for i, j in np.ndindex(4, 4):
        patch = x[0, 2 * i : 2 * i + 3, 2 * j : 2 * j + 5].astype(int)
        assert got[0, i, j].tolist() == np.tensordot(patch, weight.astype(int), 3).tolist()


def test_gemm_rows_and_repeated_names(load):
    graph = load("Layer,M,N,K,\n1,2,3,5,\n1,7,11,13,\n")
    assert macs(graph) == {"1": 30, "1_2": 1001}
    assert graph.outputs["1"].shape == (2, 3)


def test_where_we_differ_from_scalesim_is_noted(load):
    graph = load(f"{HEADER} Batch Size,\na,8,8,3,3,1,1,2\nb_DP,3,3,3,3,4,2,1\nc,1,1,1,1,2,2,1,5\nd,1,1,1,1,1,1,1,1,9")
    assert macs(graph) == {"a": 3 * 3 * 9, "b_DP": 9 * 4 * 2, "c": 5 * 4, "d": 1}
    assert graph.outputs["b_DP"].size == 8
    notes = "\n".join(graph.notes)
    for remark in ("line 2: outputs are floor", "line 3: DP", "line 4: the batch", "line 5: numbers in columns"):
        assert remark in notes


@pytest.mark.parametrize("ratio", ["1:4", "01:04:00"])
def test_the_sparsity_column_prunes_the_weights(load, ratio):
    graph = load(f"Layer,M,N,K,Sparsity\nsparse,3,5,16,{ratio}\nodd,3,5,6,{ratio}")
    node = graph.outputs["sparse"].node
    assert node.primitive.sparsity == (1, 4)
    assert (np.count_nonzero(evaluate([node.inputs[1]])[0].reshape(4, 4, 5), axis=1) == 1).all()
    assert "line 3: sparsity is not modelled" in "\n".join(graph.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("11", "B"), "line 2, column 3: input width must be .* not 'B'"),
        (CLEAN.replace("8, 6", ",1 2"), "line 3, column 6: channels must be .* not ''"),
        (CLEAN.replace("2,\nhead", "0,\nhead"), "line 2, column 8: stride"),
        (CLEAN.replace("3, 5", "3, 12"), "line 2, column 5: a filter of 3 x 12 does not fit"),
        (CLEAN + "short, 4, 4\n", "line 4, column 4"),
        (CLEAN.replace("9,", "9.5,"), "not '9.5'"),
        ("Layer,M,N,K,Sparsity\na,1,1,4,5:4", "line 2, column 5: sparsity"),
        (CLEAN.replace("9,", "#REF!,"), "not '#REF!'"),
        (HEADER, "has no layers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_tables_are_refused_by_line_and_column(load, text, message):
    with pytest.raises(WorkloadError, match=message):
        load(text)


def test_no_damage_gives_a_traceback(load):
    draw, refused = random.Random(0), 0
    for _ in range(400):
        at = draw.randrange(len(CLEAN))
        noise = draw.choice([*',;\t\n"#:.-0\0²', "9" * 30, "2:4", "M", ""])
        try:
            assert load(CLEAN[:at] + noise + CLEAN[at + draw.randrange(4) :]).outputs
        except WorkloadError:
            refused += 1
    assert 0 < refused < 400
