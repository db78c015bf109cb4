"""Running one pass of a language model through the ordinary pipeline."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simaccel.analysis.text import binary_size
from simaccel.api import simulate
from simaccel.errors import MappingError
from simaccel.files import StrPath
from simaccel.frontends.precision import NarrowedGraph, Precision, apply_precision
from simaccel.graph import Graph
from simaccel.graph.primitives import Contract
from simaccel.hardware import Hardware
from simaccel.hardware.dram import BankedDram
from simaccel.llm.collectives import Collective, all_gather, all_reduce
from simaccel.llm.config import Block
from simaccel.llm.decoder import SENT, Decoder
from simaccel.llm.reuse import sample_blocks
from simaccel.llm.tally import Pass
from simaccel.program.commands import Program
from simaccel.progress import Progress

_CANDIDATE_BYTES = 8  # a chip's best logit and its token
# On banked DRAM, equal blocks differ by where they lie and by when refreshes fall. Small ones are timed in numbers.
_SETTLED_BYTES = 2**28
_MOST_FOR_BYTES = 5
_SETTLED_CYCLES = 400_000


def _phase(positions: range) -> str:
    return "decode" if positions.start else "prefill"


@dataclass
class Runner:
    decoder: Decoder
    hw: Hardware
    precision: Precision
    exact: bool
    mapping: StrPath | None
    keep_runs: bool
    progress: Progress
    _block_cycles: dict[str, float] = field(default_factory=dict)  # by phase
    _cache_ranges: dict[str, float] = field(default_factory=dict)

    def graph(self, positions: range, blocks: Sequence[int]) -> Graph:
        graph = apply_precision(self.decoder.graph(positions, blocks), self.precision)
        if isinstance(graph, NarrowedGraph):
            graph.cache_ranges = self._cache_ranges
        return graph

    # Capacity

    def _resident_bytes(self, blocks: Sequence[int]) -> np.ndarray:
        """Of weights, and of caches."""
        graph = self.graph(range(self.decoder.length - 1, self.decoder.length), blocks)
        sizes = {node.outputs[0]: node.outputs[0].nbytes for node in graph.nodes() if node.outputs[0].is_constant}
        for node in graph.nodes():
            sparsity = node.primitive.sparsity if isinstance(node.primitive, Contract) else None
            if sparsity and sparsity in self.hw.matrix.sparsity and node.inputs[1] in sizes:
                sizes[node.inputs[1]] = node.inputs[1].nbytes * sparsity[0] // sparsity[1]
        return np.array([sum(sizes.values()), sum(cache.nbytes for cache in graph.overwrites.values())], object)

    @functools.cached_property
    def _bytes_by_kind(self) -> dict[Block | None, np.ndarray]:
        """Under None, those of what lies outside the blocks."""
        kinds, outside = self.decoder.model.blocks, self._resident_bytes([])
        return {None: outside} | {kind: self._resident_bytes([kinds.index(kind)]) - outside for kind in set(kinds)}

    def expect_room(self, with_activations: int = 0) -> None:
        model, capacity = self.decoder.model, self.hw.dram.capacity
        weights, caches = np.sum([self._bytes_by_kind[kind] for kind in (None, *model.blocks)], 0)
        needed = max(weights + caches, with_activations)
        if capacity is not None and needed > capacity:
            raise MappingError(
                f"{model.name} needs {binary_size(needed)} ({needed:,} bytes) of DRAM on a chip, of which "
                f"{binary_size(weights)} are weights and {binary_size(caches)} KV cache, but the dram.capacity of "
                f"{self.hw.name} is {binary_size(capacity)} ({capacity:,} bytes). Try a narrower --precision, "
                "more --chips, or --set dram.capacity=..."
            )

    # Passes

    def _collectives(self, graph: Graph) -> dict[str, Collective]:
        links, chips = self.hw.links, self.decoder.chips
        if links is None or chips == 1:
            return {}
        sent = {name.removesuffix(SENT): tensor for name, tensor in graph.outputs.items() if name.endswith(SENT)}
        return {
            **{f"{name}.all_reduce": all_reduce(links, chips, tensor.nbytes) for name, tensor in sent.items()},
            "next_token.all_gather": all_gather(links, chips, _CANDIDATE_BYTES * self.decoder.batch),
        }

    def _run(self, graph: Graph, positions: range, blocks: Mapping[int, tuple[float, float]], **values: Any) -> Pass:
        token = positions.stop - self.decoder.prompt + 1
        result = simulate(
            graph,
            self.hw,
            exact=self.exact,
            mapping=self.mapping,
            keep_runs=self.keep_runs and token <= 2,
            progress=lambda stage, fraction: self.progress(f"token {token}: {stage}", fraction),
            **values,
        )
        if token > 2:  # or the host's memory would grow with every step
            result.program = Program(graph.name)
        kinds = self.decoder.model.blocks
        left_out = sum(self._bytes_by_kind[kind].sum() for block, kind in enumerate(kinds) if block not in blocks)
        self.expect_room(result.dram.peak_bytes + left_out)
        return Pass(_phase(positions), result, blocks, self._collectives(graph), result.dram.peak_bytes + left_out)

    def _blocks_to_sample(self, phase: str) -> int:
        """Of each kind."""
        kinds = self.decoder.model.blocks
        if not self.exact and not isinstance(self.hw.dram, BankedDram):
            return 1
        for_bytes = min(math.ceil(_SETTLED_BYTES / self._bytes_by_kind[kinds[0]].sum()), _MOST_FOR_BYTES)
        needed = max(for_bytes, math.ceil(_SETTLED_CYCLES / self._block_cycles.get(phase, _SETTLED_CYCLES)))
        return len(kinds) if self.exact or 2 * needed >= len(kinds) else needed

    def time(self, positions: range) -> Pass:
        """By shape alone. The first pass of a phase shows how long a block is, and runs again if it needs more."""
        kinds, phase = self.decoder.model.blocks, _phase(positions)
        each = self._blocks_to_sample(phase)
        blocks = sample_blocks(kinds, each)
        run = self._run(self.graph(positions, list(blocks)), positions, blocks)
        self._block_cycles.setdefault(phase, max(run.cycles(), 1) / len(kinds))
        return run if self._blocks_to_sample(phase) == each else self.time(positions)

    def compute(self, positions: range, state: dict[str, np.ndarray], check: bool) -> Pass:
        """With values, through every block. `state` holds the tokens and the caches, and moves on to the next pass."""
        blocks = dict.fromkeys(range(len(self.decoder.model.blocks)), (1.0, 1.0))
        graph = self.graph(positions, list(blocks))
        for name in graph.overwrites:  # the prefill gives only the front of each cache
            unused = graph.inputs[name].shape[2] - state[name].shape[2]
            state[name] = np.pad(state[name], [(0, 0), (0, 0), (0, unused), (0, 0)])
        run = self._run(graph, positions, blocks, inputs=dict(state), check=check)
        for name, tensor in graph.outputs.items():
            if tensor.role == "kv":
                cache = run.result.outputs.pop(name)
                state[name] = graph.decode(tensor, cache) if isinstance(graph, NarrowedGraph) else cache
        state["input_ids"] = run.result.outputs["next_token"][:, None]
        return run
