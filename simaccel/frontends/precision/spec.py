"""What `--precision` asks for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from simaccel.dtypes import DType, as_dtype
from simaccel.errors import UnsupportedError, WorkloadError
from simaccel.frontends.arguments import read_pairs, whole_number
from simaccel.integers import sparsity_ratio

PLAIN = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)  # types that need no scale
LARGEST = {DType.INT8: 127.0, DType.FLOAT8_E4M3FN: 448.0, DType.FLOAT8_E5M2: 57344.0, DType.INT4: 7.0}  # the others

_KEYS = ("weights", "activations", "kv", "group", "sparsity")
_ALIASES = {"w": "weights", "weight": "weights", "a": "activations", "activation": "activations", "cache": "kv"}


@dataclass(frozen=True)
class Precision:
    """A type for each role, or None to keep the model's own."""

    weights: DType | None = None
    activations: DType | None = None
    kv: DType | None = None
    group: int = 128  # int4 weights that share a scale
    sparsity: tuple[int, int] | None = None

    @property
    def changes_types(self) -> bool:
        return bool(self.weights or self.activations or self.kv)

    def __str__(self) -> str:
        values = {
            "weights": self.weights,
            "activations": self.activations,
            "kv": self.kv,
            "group": self.weights is DType.INT4 and self.group,
            "sparsity": self.sparsity and "{}:{}".format(*self.sparsity),
        }
        return ",".join(f"{key}={value}" for key, value in values.items() if value)


def parse_sparsity(text: str) -> tuple[int, int]:
    if not (ratio := sparsity_ratio(text)):
        raise WorkloadError(f"sparsity is N:M with N below M, such as 2:4, not {text!r}")
    return ratio


def _role_type(role: str, name: str) -> DType:
    allowed = [dtype for dtype in (*PLAIN, *LARGEST) if dtype is not DType.INT4 or role == "weights"]
    try:
        if as_dtype(name) in allowed:
            return as_dtype(name)
    except UnsupportedError:
        pass
    raise UnsupportedError(f"--precision: {role} cannot be {name!r}; the types are {', '.join(allowed)}")


def parse_precision(spec: Any) -> Precision:
    """Reads one type, `role=type` pairs, or a type and then the roles that differ from it."""
    if spec is None or isinstance(spec, Precision):
        return spec or Precision()
    text = spec if isinstance(spec, str) else as_dtype(spec).value
    first, _, rest = text.partition(",")
    types: dict[str, DType] = {}
    if "=" not in first:
        text = rest
        types["weights"] = dtype = _role_type("weights", first)
        types["activations"] = DType.BFLOAT16 if dtype is DType.INT4 else dtype
    pairs = read_pairs("--precision", text, _KEYS, _ALIASES)
    types |= {role: _role_type(role, pairs[role]) for role in _KEYS[:3] if role in pairs}
    if "group" in pairs and types.get("weights") is not DType.INT4:
        raise WorkloadError(f"--precision: group={pairs['group']} applies to int4 weights only")
    return Precision(
        types.get("weights"),
        types.get("activations"),
        types.get("kv"),
        whole_number("--precision: group", pairs.get("group", Precision.group), least=2),
        parse_sparsity(pairs["sparsity"]) if "sparsity" in pairs else None,
    )
