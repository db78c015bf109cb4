"""Graph + hardware -> program: fuse, lay out, map, place, emit."""

from simaccel.compiler.driver import compile_graph

__all__ = ["compile_graph"]
