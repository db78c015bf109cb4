"""Operators, by family. Each is a short function over graph primitives."""

# ruff: noqa: F403
import inspect

from simaccel.ops import pending
from simaccel.ops import smaug as smaug
from simaccel.ops.activations import *
from simaccel.ops.assembling import *
from simaccel.ops.attention import *
from simaccel.ops.control import *
from simaccel.ops.convolution import *
from simaccel.ops.indexing import *
from simaccel.ops.linear import *
from simaccel.ops.math import *
from simaccel.ops.normalization import *
from simaccel.ops.pooling import *
from simaccel.ops.quantization import *
from simaccel.ops.recurrent import *
from simaccel.ops.reductions import *
from simaccel.ops.resampling import *
from simaccel.ops.sampling import *
from simaccel.ops.segments import *
from simaccel.ops.shapes import *
from simaccel.ops.sorting import *
from simaccel.ops.spectral import *
from simaccel.ops.switching import *

__all__ = sorted(name for name, value in globals().items() if inspect.isfunction(value))
globals().update({name: pending.postponable(globals()[name]) for name in __all__})
