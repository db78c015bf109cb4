"""From a study's designs to rows of results, by way of the store and, for what it lacks, the cluster."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from simaccel import llm
from simaccel.analysis.energy import area
from simaccel.api import default_config
from simaccel.errors import ConfigError, SimaccelError, WorkloadError
from simaccel.explore import sources
from simaccel.explore.store import Outcome, Store, key_of
from simaccel.explore.study import LLM_METRICS, Design, Entry, Study, keys_of
from simaccel.explore.table import Row
from simaccel.explore.worker import Job, Setting, Variant, load_variant
from simaccel.files import StrPath, file_of, is_script, require_writable
from simaccel.frontends.arguments import whole_number
from simaccel.hardware import Hardware, load_config
from simaccel.plugins import load_plugins

if TYPE_CHECKING:
    from simaccel.explore.cluster import Cluster

_ENOUGH_FAULTS = 2000  # invalid configs, with no valid one, that settle it


class _Source(NamedTuple):
    """A workload, as found to load."""

    files: list[str]
    digest: str
    config: Any  # the hardware that it runs on, if the study names none


def _is_workload_key(key: str) -> bool:
    return key in llm.SIZES or key.partition(".")[0] in ("dim", "precision")


class Points(contextlib.AbstractContextManager["Points"]):
    """Refuses at once a study of which no point could run. A cluster starts when a point first needs one."""

    def __init__(
        self, study: Study, folder: Path, plugins: Sequence[StrPath], scheduler: str | None, workers: int | None
    ) -> None:
        self.study, self.simulated = study, 0
        self._has_llm = any(llm.is_llm(entry.workload) for entry in study.workloads)
        if not self._has_llm and (lacking := set(study.metrics).intersection(LLM_METRICS)):
            raise SimaccelError(f"{min(lacking)} is a figure of language models, and the study has none")
        self._folder, self._scheduler, self._workers = folder, scheduler, workers
        self._stack = contextlib.ExitStack()
        self._base = functools.cache(load_config)
        named = [*plugins, *filter(None, [study.mapping])]
        with sources.recording(named) as shared:
            load_plugins(plugins)
        self._setting = Setting(
            sources.code_version(), os.getcwd(), tuple(map(str, plugins)), study.mapping, study.exact, study.seed
        )
        self._common = (self._setting.version, sources.digest([*named, *shared]), study.exact, study.seed)
        self._sources = {entry.label: self._inspect(entry) for entry in study.workloads}
        self._files = sorted({*shared, *(path for source in self._sources.values() for path in source.files)})
        self._content = sources.digest(self._files)
        self._require_some_hardware()
        table = folder / "results.csv"
        if table.exists() and any(map(table.samefile, self._files)):
            raise SimaccelError(f"cannot write {str(table)!r}: the study reads that file")
        self._store = Store(folder / "points")
        require_writable(table)

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _choices(self, wanted: Callable[[str], bool]) -> itertools.product[Design]:
        """The designs that differ in the wanted keys alone."""
        groups = zip(self.study.vary, self.study.shape)
        return itertools.product(*(range(size if any(map(wanted, keys_of(group))) else 1) for group, size in groups))

    def _inspect(self, entry: Entry) -> _Source:
        """Load a workload here, to see that it can be, and what it reads. A script may read more for other sizes."""
        loaded, faults = None, []
        with sources.recording([file_of(entry.workload)]) as files:
            for design in self._choices(_is_workload_key):
                variant = self._variant(entry, self.study.values(design))
                try:
                    loaded = load_variant(variant, self._setting).source
                except WorkloadError as fault:
                    faults.append(fault)
                if loaded is not None and not is_script(entry.workload):
                    break
        if loaded is None:
            raise faults[0]
        files += [os.path.abspath(path) for path in getattr(loaded, "data_files", ()) if os.path.isfile(path)]
        return _Source(files, sources.digest(files), default_config(loaded))

    def _require_some_hardware(self) -> None:
        """A key that is misspelt spoils every design."""
        faults = []
        for design in self._choices(lambda key: not _is_workload_key(key)):
            try:
                self._hardware(self.study.workloads[0], self.study.values(design))
                return
            except ConfigError as fault:
                faults.append(fault)
            if len(faults) == _ENOUGH_FAULTS:
                break
        raise faults[0]

    def _variant(self, entry: Entry, values: dict[str, str]) -> Variant:
        dims = self.study.dims | entry.dims
        roles = {}
        for key, value in values.items():
            if key.startswith("precision."):
                roles[key.removeprefix("precision.")] = value
            elif key != "precision" and _is_workload_key(key):
                dims[key.removeprefix("dim.")] = whole_number(key, value, least=0)
        if not llm.is_llm(entry.workload) and self._has_llm:
            dims = {name: size for name, size in dims.items() if name not in ("prompt", "generate", "chips")}
        precision = values.get("precision") or entry.precision or self.study.precision
        fixed = (item for item in (precision or "").split(",") if item.partition("=")[0].strip().lower() not in roles)
        spec = ",".join(filter(None, [*fixed, *map("=".join, roles.items())]))
        return Variant(entry.workload, tuple(sorted(dims.items())), spec or None)

    def _hardware(self, entry: Entry, values: dict[str, str]) -> Hardware:
        named = values.get("config") or self.study.config
        base = self._base(named) if named else self._sources[entry.label].config
        varied = {key: value for key, value in values.items() if key != "config" and not _is_workload_key(key)}
        fixed = {key: value for key, value in self.study.set.items() if key not in varied}
        return load_config(base, overrides=fixed | varied)

    def _plan(self, entry: Entry, design: Design) -> Job | Outcome:
        """The job for a point, or its outcome where that is known without one."""
        values = self.study.values(design)
        try:
            hardware = self._hardware(entry, values)
        except ConfigError as error:
            return {"error": str(error)}
        known = {"area_mm2": sum(area(hardware).values())}
        if broken := self.study.broken(known):
            return known | {"error": f"not run: {known['area_mm2']:.3g} mm2 breaks the constraint {broken}"}
        return Job(self._variant(entry, values), hardware.resolved())

    def _key(self, entry: Entry, plan: Job | Outcome) -> str:
        """The folder that a workload lies in does not count."""
        if isinstance(plan, Job):
            plan = plan._replace(variant=plan.variant._replace(workload=Path(entry.workload).name))
        return key_of(self._common, self._sources[entry.label].digest, plan)

    @functools.cached_property
    def _cluster(self) -> Cluster:
        try:
            from simaccel.explore.cluster import Cluster
        except ModuleNotFoundError as error:
            raise SimaccelError(f"sweeps need {error.name}: pip install 'simaccel[sweep]'") from None
        name = key_of(os.path.abspath(self._folder), self._setting, self._content)
        if sources.digest(self._files) != self._content:
            raise SimaccelError("a workload or a plugin changed while the sweep ran; run it again")
        return self._stack.enter_context(Cluster(name, self._files, self._setting, self._scheduler, self._workers))

    def rows(self, designs: Sequence[Design], progress: Callable[[float], None]) -> list[Row]:
        """A row for each workload and design, workload by workload."""
        points = list(itertools.product(self.study.workloads, designs))
        keys: list[str] = []
        outcomes: dict[str, Outcome] = {}
        jobs: dict[str, Job] = {}
        for entry, design in points:
            plan = self._plan(entry, design)
            keys.append(key := self._key(entry, plan))
            if not isinstance(plan, Job):
                outcomes[key] = plan
            elif stored := self._store.get(key):
                outcomes[key] = stored
            else:
                jobs[key] = plan
        if jobs:
            total = len(outcomes) + len(jobs)
            for key, answer in self._cluster.run(dict(sorted(jobs.items(), key=lambda job: repr(job[1].variant)))):
                if answer.lasting:
                    self._store.put(key, answer.outcome)
                outcomes[key] = answer.outcome
                self.simulated += 1
                progress(len(outcomes) / total)
        return [
            {"workload": entry.label, **self.study.values(design), **outcomes[key]}
            for (entry, design), key in zip(points, keys)
        ]
