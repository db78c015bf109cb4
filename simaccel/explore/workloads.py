"""A workload or a language model, loaded once to run on many chips."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from simaccel import api, llm
from simaccel.errors import WorkloadError
from simaccel.progress import Progress, silent
from simaccel.suggestions import has_no

if TYPE_CHECKING:
    from simaccel.analysis.result import Result
    from simaccel.hardware.loader import Config


class Loaded(NamedTuple):
    source: Any  # a graph, a trace, or a language model's configuration
    options: dict[str, Any]

    def run(self, config: Config | None, progress: Progress = silent) -> Result:
        simulate = llm.simulate_llm if isinstance(self.source, llm.LanguageModel) else api.simulate
        config = api.default_config(self.source) if config is None else config
        return simulate(self.source, config, progress=progress, **self.options)


def load_once(
    workload: Any, *, dims: Mapping[str, int] | None = None, precision: str | None = None, **options: Any
) -> Loaded:
    """The options are those of `simulate`. A language model's sizes are among its `dims`."""
    if not llm.is_llm(workload):
        inputs, seed = options.get("inputs"), options.get("seed", 0)
        api.expect_options(inputs, seed)
        return Loaded(api.load(workload, dims=dims, precision=precision, inputs=inputs, seed=seed), options)
    model = llm.load_llm(workload)
    if unknown := set(dims or ()) - set(llm.SIZES):
        raise WorkloadError(has_no(model.name, "dimension", min(unknown), llm.SIZES))
    return Loaded(model, {**options, **(dims or {}), "precision": precision})
