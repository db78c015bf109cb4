"""The time that values take on the simulated chip, beside onnxruntime's for the same ONNX file on one thread.

    python -m benchmarks.values FOLDER [NAME...] [--config edge] [--rounds 7]

FOLDER keeps the models. `export_models.py` makes those that are pretrained; the others are made here. Each time is the
best of rounds that take turns, with weights and kernels already loaded on both sides.
"""

import os

os.environ.update(NUMBA_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import argparse
import functools
import math
import time
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import simaccel as sa
from benchmarks.export_models import fetch
from simaccel.compiler import compile_graph
from simaccel.frontends import load_workload, sample_inputs
from simaccel.functional import execute
from simaccel.hardware import Hardware
from simaccel.program.tables import Tables

random = np.random.default_rng(0)
IMAGE = (1, 3, 224, 224)
# MobileNetV2's stages: expansion, channels, blocks, stride.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


def random_image() -> np.ndarray:
    return random.standard_normal(IMAGE, np.float32)


def write_mobilenet_v2(path: Path) -> None:
    """With seeded weights, and batch norm folded into them, as exporters leave it."""
    nodes, constants = [], []

    def node(operator: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [x if isinstance(x, str) else f"c{len(nodes)}_{number}" for number, x in enumerate(inputs)]
        constants.extend(numpy_helper.from_array(x, name) for x, name in zip(inputs, names) if not isinstance(x, str))
        nodes.append(helper.make_node(operator, names, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x: str, inputs: int, outputs: int, side: int = 1, stride: int = 1, groups: int = 1) -> str:
        weights = random.standard_normal((outputs, inputs // groups, side, side), np.float32)
        weights /= math.sqrt(weights[0].size)
        bias = random.standard_normal(outputs, np.float32)
        return node("Conv", x, weights, bias, strides=[stride] * 2, pads=[side // 2] * 4, group=groups)

    def relu6(x: str) -> str:
        return node("Clip", x, np.array(0, np.float32), np.array(6, np.float32))

    x, width = relu6(conv("image", 3, 32, 3, 2)), 32
    for expansion, channels, blocks, stride in STAGES:
        for block in range(blocks):
            hidden = width * expansion
            y = relu6(conv(x, width, hidden)) if expansion > 1 else x
            y = conv(relu6(conv(y, hidden, hidden, 3, 1 if block else stride, hidden)), hidden, channels)
            x, width = node("Add", x, y) if block else y, channels
    logits = conv(node("GlobalAveragePool", relu6(conv(x, width, 1280))), 1280, 1000)
    ends = [helper.make_tensor_value_info(*end) for end in (("image", 1, IMAGE), (logits, 1, (1, 1000, 1, 1)))]
    graph = helper.make_graph(nodes, "mobilenet_v2", ends[:1], ends[1:], constants)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), path)


def write_resnet50_int8(path: Path) -> None:
    """In the form that onnxruntime runs fastest: unsigned activations, signed weights."""
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        images = iter([{"pixel_values": random_image()}])

        def get_next(self) -> dict | None:
            return next(self.images, None)

    source = fetch("resnet50_torchscript", path.parent)
    quantization.quantize_static(source, path, Images(), activation_type=quantization.QuantType.QUInt8)


def made_by(write: Callable[[Path], None], name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(path)
    return path


MODELS = {
    **{name: functools.partial(fetch, f"{name}_torchscript") for name in ("resnet50", "bert", "vit")},
    "mobilenet_v2": functools.partial(made_by, write_mobilenet_v2, "mobilenet_v2"),
    "resnet50_int8": functools.partial(made_by, write_resnet50_int8, "resnet50_int8"),
}


def one_thread_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def measure(path: Path, hw: Hardware, rounds: int) -> tuple[float, float, float, bool]:
    """The seconds of onnxruntime, of one thread and of two, and whether all our runs gave the same bits."""
    graph = load_workload(path)
    inputs, program = sample_inputs(graph, {}, 0), compile_graph(graph, hw)
    for buffer in program.buffers():
        buffer.data = buffer.data and functools.cache(buffer.data)
    session, tables = one_thread_session(path), Tables(program)
    seconds, results = np.zeros((rounds, 3)), set()
    for times in seconds:
        start = time.perf_counter()
        session.run(None, inputs)
        times[0] = time.perf_counter() - start
        for threads in (1, 2):
            numba.config.NUMBA_NUM_THREADS = threads
            execution = execute(program, hw, inputs, tables=tables)
            times[threads] = execution.seconds
            results.add(b"".join(array.tobytes() for array in execution.outputs.values()))
    return *seconds.min(axis=0).tolist(), len(results) == 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--config", default="edge")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print("| Model | onnxruntime | One thread | Ratio | Two threads | Speed-up | Same bits |\n" + "|---" * 7 + "|")
    for name in arguments.names:
        path = MODELS[name](arguments.folder)
        peer, one, two, same = measure(path, sa.load_config(arguments.config), arguments.rounds)
        times = f"{1e3 * peer:.1f} ms | {1e3 * one:.1f} ms | {one / peer:.1f} | {1e3 * two:.1f} ms | {one / two:.2f}"
        print(f"| {name} | {times} | {'yes' if same else 'NO'} |", flush=True)
