"""Times each operator family on a large tensor beside onnxruntime: `python -m benchmarks.operators [NAME...]`.

Host times are CPU time on one thread, the best of three runs. `Values` is the functional model, and `traffic` is
the simulated DRAM bytes over the size of the inputs and outputs.
"""

import os

os.environ.update(NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, helper, numpy_helper

import simaccel as sa
from simaccel.compiler import compile_graph
from simaccel.frontends import load_workload
from simaccel.functional import execute
from simaccel.program.tables import Tables
from simaccel.timing import time_program

random = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def node(
    op_type: str, inputs: list[Any], *constants: Any, outputs: int = 1, **attributes: Any
) -> tuple[ModelProto, dict]:
    """A model of one node, and its inputs. A constant of None is skipped."""
    given = {f"x{position}": array for position, array in enumerate(inputs)}
    names = ["" if value is None else f"c{position}" for position, value in enumerate(constants)]
    results = [f"y{position}" for position in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, [*given, *names], results, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
        [numpy_helper.from_array(np.asarray(value), name) for name, value in zip(names, constants) if name],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 23 if op_type == "Attention" else 21)], ir_version=11
    ), given


def cases() -> dict[str, tuple[ModelProto, dict]]:
    matrix, image, small = floats(2048, 2048), floats(1, 64, 224, 224), floats(1, 64, 112, 112)
    row, channel, heads = floats(2048), floats(64), floats(1, 12, 512, 64)
    bytes_, scale = random.integers(-128, 128, (1024, 1024), np.int8), np.float32(0.1)
    corners = random.uniform(0, 50, (200, 2)).astype(np.float32)
    return {
        "add": node("Add", [matrix, matrix]),
        "gelu": node("Gelu", [matrix]),
        "cast": node("Cast", [matrix], to=10),
        "sum_rows": node("ReduceSum", [matrix], [1]),
        "sum_columns": node("ReduceSum", [matrix], [0]),
        "argmax": node("ArgMax", [matrix], axis=1),
        "cumsum": node("CumSum", [matrix], 1),
        "softmax": node("Softmax", [matrix]),
        "layer_norm": node("LayerNormalization", [matrix], row, row),
        "instance_norm": node("InstanceNormalization", [image], channel, channel),
        "max_pool": node("MaxPool", [image], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        "avg_pool": node("AveragePool", [image], kernel_shape=[2, 2], strides=[2, 2]),
        "matmul": node("MatMul", [floats(1024, 1024)], floats(1024, 1024)),
        "matmul_int8": node("MatMulInteger", [bytes_], bytes_),
        "conv": node("Conv", [small], floats(64, 64, 3, 3), pads=[1] * 4),
        "depthwise": node("Conv", [image], floats(64, 1, 3, 3), pads=[1] * 4, group=64),
        "conv_transpose": node("ConvTranspose", [small], floats(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4),
        "attention": node("Attention", [heads] * 3),
        "quantize": node("QuantizeLinear", [matrix], scale, np.int8(3)),
        "transpose": node("Transpose", [matrix]),
        "concat": node("Concat", [small, small], axis=1),
        "slice": node("Slice", [image], [1, 0], [224, 224], [2, 3], [2, 2]),
        "depth_to_space": node("DepthToSpace", [image], blocksize=2),
        "pad": node("Pad", [image], [0, 0, 1, 1] * 2),
        "pad_reflect": node("Pad", [image], [0, 0, 3, 3] * 2, mode="reflect"),
        "repeat": node("Tile", [floats(256, 256)], [8, 8]),
        "trilu": node("Trilu", [matrix]),
        "one_hot": node("OneHot", [random.integers(0, 1000, 4096)], 1000, np.float32([0, 1])),
        "gather_rows": node("Gather", [matrix, random.integers(0, 2048, 2048)]),
        "gather_elements": node("GatherElements", [matrix, random.integers(0, 2048, (2048, 256))], axis=1),
        "scatter_rows": node("ScatterND", [matrix, random.permutation(2048)[:1024, None], matrix[:1024]]),
        "top_5": node("TopK", [matrix], [5], outputs=2),
        "top_50": node("TopK", [floats(8, 32000)], [50], outputs=2),
        "top_1000": node("TopK", [floats(1, 100_000)], [1000], outputs=2),
        "resize_nearest": node("Resize", [small], None, np.float32([1, 1, 2, 2])),
        "resize_linear": node("Resize", [small], None, np.float32([1, 1, 2, 2]), mode="linear"),
        "resize_uneven": node("Resize", [small], None, None, [1, 64, 197, 197], mode="linear"),
        "grid_sample": node("GridSample", [small, np.tanh(floats(1, 112, 112, 2))]),
        "roi_align": node(
            "RoiAlign",
            [small, np.hstack([corners, corners + 40]), np.zeros(200, np.int64)],
            output_height=7,
            output_width=7,
            sampling_ratio=2,
        ),
        "col2im": node("Col2Im", [floats(1, 64 * 9, 56 * 56)], [58, 58], [3, 3]),
        "lstm": node(
            "LSTM", [floats(100, 16, 256)], floats(1, 1024, 256) / 16, floats(1, 1024, 256) / 16, hidden_size=256
        ),
        "stft": node("STFT", [floats(1, 160_000, 1)], 160, floats(400)),
    }


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = call(*arguments)
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def measure(model: ModelProto, inputs: dict[str, np.ndarray], hw: Any) -> str:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    expected, peer = timed(onnxruntime.InferenceSession(model.SerializeToString(), options).run, None, inputs)
    program, compiling = timed(compile_graph, load_workload(model), hw)
    tables, tabling = timed(Tables, program)
    execution, values = timed(functools.partial(execute, tables=tables), program, hw, inputs)
    timing, timing_seconds = timed(functools.partial(time_program, tables=tables), program, hw, execution.record)
    for position, array in enumerate(expected):
        np.testing.assert_allclose(execution.outputs[f"y{position}"], array, atol=1e-3 * np.abs(array).max())
    stored = sum(tensor.ByteSize() for tensor in model.graph.initializer)
    least = stored + sum(array.nbytes for array in [*inputs.values(), *expected])
    traffic = (timing.dram_read_bytes + timing.dram_write_bytes) / least
    times = " | ".join(f"{seconds * 1e3:.1f}" for seconds in (compiling + tabling, timing_seconds, values, peer))
    return f"{timing.cycles:,} | {traffic:.2f} | {times} | {values / peer:.1f}"


def main() -> None:
    hw = sa.load_config("edge")
    print("| Operator | Cycles on `edge` | Traffic | Compile, ms | Timing, ms | Values, ms | onnxruntime, ms | Ratio |")
    print("|---" + "|--:" * 7 + "|")
    for name, (model, inputs) in cases().items():
        if name in sys.argv or len(sys.argv) == 1:
            print(f"| {name} | {measure(model, inputs, hw)} |", flush=True)


if __name__ == "__main__":
    main()
