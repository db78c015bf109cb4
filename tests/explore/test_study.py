import itertools
import math

import numpy as np
import pytest

import simaccel as sa
from simaccel.explore.pareto import hypervolume, on_front
from simaccel.explore.report import effects
from simaccel.explore.search import minimise


def test_the_front_is_what_nothing_dominates():
    costs = np.random.default_rng(0).integers(0, 6, (80, 3))
    expected = [not any((other <= own).all() and (other < own).any() for other in costs) for own in costs]
    assert on_front(costs).tolist() == expected


def test_hypervolume_counts_the_dominated_cells():
    costs = np.random.default_rng(1).integers(0, 6, (12, 3))
    cells = sum((costs <= cell).all(axis=1).any() for cell in itertools.product(range(5), repeat=3))
    assert hypervolume(costs, np.full(3, 5)) == cells


def test_effects_are_right_where_the_grid_has_holes():
    designs = np.array([(a, b) for a in range(3) for b in range(3) if a + b < 3])
    first, second = effects(designs, 7 * 2.0 ** designs[:, 0] * 0.9 ** designs[:, 1])
    assert first == pytest.approx({0: 1, 1: 2, 2: 4})
    assert second == pytest.approx({0: 1, 1: 0.9, 2: 0.81})


def roofline_chip(design):
    rows, columns, kib, bandwidth = 4 * 1.6 ** design[0], 4 * 2.6 ** design[1], 16 * 3 ** design[2], 8 << design[3]
    if kib < rows / 8:
        return [math.inf] * 3
    traffic, area = 3e7 + 2e8 / math.sqrt(kib), 0.2 + 0.002 * rows * columns + 0.001 * kib
    cycles = math.hypot(4e9 / (rows * columns) * (1 + rows / 200) * (1 + columns / 300), traffic / bandwidth)
    return np.log(
        [cycles, 64 * traffic + 2e8 * (1 / rows + 1 / columns) * kib**0.6 + 10 * cycles * area, area]
    ).tolist()


def test_150_trials_find_the_front_of_1000_designs():
    shape = (10, 5, 5, 4)
    grid = np.array([roofline_chip(design) for design in itertools.product(*map(range, shape))])
    tried = minimise(shape, 3, lambda designs: list(map(roofline_chip, designs)), 150, seed=1)
    found, best = np.array(list(tried.values())), grid[on_front(grid)]
    reference = best.max(axis=0) + 0.1 * np.ptp(best, axis=0)
    assert len(tried) == 150
    assert hypervolume(found[on_front(found)], reference) > 0.98 * hypervolume(best, reference)


@pytest.mark.parametrize("cost", [1.0, math.inf])
def test_a_search_can_use_up_its_grid(cost):
    assert len(minimise((3, 1, 4), 2, lambda designs: [[cost, cost]] * len(designs), 12, seed=0)) == 12


def test_a_files_paths_start_from_its_folder_and_keywords_add_to_it(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "workloads: [m.onnx, resnet18]\nconfig: c.yaml\nvary: {cores: [1, 2], a: [null, [b]]}"
    )
    study = sa.load_study(tmp_path / "s.yaml", vary={"cores": [4]})
    assert [(e.label, e.workload) for e in study.workloads] == [("m.onnx", f"{tmp_path}/m.onnx"), ("resnet18",) * 2]
    assert study.config == f"{tmp_path}/c.yaml"
    assert study.vary == {"cores": ["4"], "a": ["null", '["b"]']}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workloads: [net.py:build]", "never runs code"),
        ("workloads: [a]\nplugins: [p.py]", "plugins is not a key"),
        ("workloads: [a]\nvery: {}", "did you mean 'vary'"),
        ("workloads: [a]\nversion: 2", "version is 2"),
        ("workloads: [a, a]", "listed twice"),
        ("workloads: [a]\nvary: {a+b: [1], b: [2]}", "vary.b is varied twice"),
        ("workloads: [a]\nvary: {a: [1, 1]}", "twice"),
        ("workloads: [a]\nvary: {a: []}", "vary.a"),
        ("workloads: [a]\nconstraints: [area = 4]", "'area = 4'"),
        ("workloads: [a]\nobjectives: [speed]", "'speed'"),
        ("config: edge", "workloads is missing"),
        ("workloads: [a]\nconfig: null", "config has no value"),
        ("workloads: [a]\nset:\n  dma:", "line 3: 'dma' has no value"),
        ("- a", "must be a mapping"),
    ],
)
def test_a_bad_study_is_refused(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(sa.SimaccelError, match=rf"s\.yaml.*{message}"):
        sa.load_study(tmp_path / "s.yaml")


def test_numpys_values_keep_their_kind():
    study = sa.load_study(workloads="a", vary={"batch": np.arange(1, 3), "dram.hashed": [np.True_]})
    assert study.vary == {"batch": ["1", "2"], "dram.hashed": ["true"]}
    with pytest.raises(sa.SimaccelError, match="a name, a path"):
        sa.load_study(workloads="a", config=sa.load_config("tiny"))
