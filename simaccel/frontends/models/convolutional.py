"""Image classifiers, laid out and named as torchvision does it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from simaccel import ops
from simaccel.frontends.models.layers import CLASSES, dense
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph, Tensor, origin

_BRANCH_GAIN = 0.3  # of the last layer before a residual sum, so that deep networks keep their scale

# expansion, channels, blocks, stride
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def _conv(
    weights: Weights,
    name: str,
    x: Tensor,
    filters: int,
    kernel: int = 1,
    stride: int = 1,
    activation: Callable[[Tensor], Tensor] | None = None,
    groups: int = 1,
    gain: float = 1.0,
) -> Tensor:
    """A convolution, its batch norm and its activation."""
    channels = x.shape[1] // groups
    fan_in = channels * kernel**2 / (2 if activation else 1)  # a rectifier drops half the power
    weight = weights.matrix(f"{name}.weight", (filters, channels, kernel, kernel), fan_in)
    with origin("conv", name):
        x = ops.conv(x, weight, stride=stride, padding=kernel // 2, groups=groups)
    with origin("batch_norm", f"{name}.bn"):
        x = ops.batch_norm(
            x,
            weights.random(f"{name}.bn.weight", (filters,), 0.1 * gain, mean=gain),
            weights.random(f"{name}.bn.bias", (filters,)),
            weights.random(f"{name}.bn.running_mean", (filters,)),
            weights.random(f"{name}.bn.running_var", (filters,), mean=1),
        )
    return _activate(activation, name, x) if activation else x


def _activate(activation: Callable[[Tensor], Tensor], name: str, x: Tensor) -> Tensor:
    with origin(activation.__name__, f"{name}.{activation.__name__}"):
        return activation(x)


def _classify(weights: Weights, name: str, x: Tensor) -> Tensor:
    with origin("global_avg_pool", "avgpool"):
        x = ops.flatten(ops.global_avg_pool(x))
    return dense(weights, name, x, CLASSES)


def _residual_block(weights: Weights, name: str, x: Tensor, width: int, stride: int, bottleneck: bool) -> Tensor:
    if bottleneck:
        filters = 4 * width
        y = _conv(weights, f"{name}.conv1", x, width, 1, 1, ops.relu)
        y = _conv(weights, f"{name}.conv2", y, width, 3, stride, ops.relu)
        y = _conv(weights, f"{name}.conv3", y, filters, gain=_BRANCH_GAIN)
    else:
        filters = width
        y = _conv(weights, f"{name}.conv1", x, width, 3, stride, ops.relu)
        y = _conv(weights, f"{name}.conv2", y, filters, 3, gain=_BRANCH_GAIN)
    if stride > 1 or x.shape[1] != filters:
        x = _conv(weights, f"{name}.downsample", x, filters, 1, stride)
    with origin("add", f"{name}.add"):
        return _activate(ops.relu, name, y + x)


def _resnet(name: str, weights: Weights, batch: int, size: int, depths: Sequence[int], bottleneck: bool) -> Graph:
    graph = Graph(name)
    x = _conv(weights, "conv1", graph.input("image", (batch, 3, size, size)), 64, 7, 2, ops.relu)
    with origin("max_pool", "maxpool"):
        x = ops.max_pool(x, 3, 2, 1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if stage and not block else 1
            x = _residual_block(weights, f"layer{stage + 1}.{block}", x, 64 << stage, stride, bottleneck)
    graph.output("logits", _classify(weights, "fc", x))
    return graph


def resnet18(weights: Weights, *, batch: int = 1, size: int = 224) -> Graph:
    return _resnet("resnet18", weights, batch, size, (2, 2, 2, 2), bottleneck=False)


def resnet50(weights: Weights, *, batch: int = 1, size: int = 224) -> Graph:
    return _resnet("resnet50", weights, batch, size, (3, 4, 6, 3), bottleneck=True)


def _inverted_residual(weights: Weights, name: str, x: Tensor, expansion: int, filters: int, stride: int) -> Tensor:
    width = x.shape[1] * expansion
    y = _conv(weights, f"{name}.expand", x, width, 1, 1, ops.relu6) if expansion > 1 else x
    y = _conv(weights, f"{name}.depthwise", y, width, 3, stride, ops.relu6, groups=width)
    if stride > 1 or x.shape[1] != filters:
        return _conv(weights, f"{name}.project", y, filters)
    y = _conv(weights, f"{name}.project", y, filters, gain=_BRANCH_GAIN)
    with origin("add", f"{name}.add"):
        return y + x


def mobilenet_v2(weights: Weights, *, batch: int = 1, size: int = 224) -> Graph:
    graph = Graph("mobilenet_v2")
    x = _conv(weights, "features.0", graph.input("image", (batch, 3, size, size)), 32, 3, 2, ops.relu6)
    blocks = [
        (expansion, filters, 1 if block else stride)
        for expansion, filters, depth, stride in _MOBILENET_STAGES
        for block in range(depth)
    ]
    for number, block in enumerate(blocks, 1):
        x = _inverted_residual(weights, f"features.{number}", x, *block)
    x = _conv(weights, f"features.{len(blocks) + 1}", x, 1280, 1, 1, ops.relu6)
    graph.output("logits", _classify(weights, "classifier", x))
    return graph
