"""Notes, each time that cells are computed, what computes them, and keeps its sources."""

import platform
from datetime import UTC, datetime
from functools import cache, cached_property
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

from mtml_flows.experiment import Experiment
from mtml_flows.provenance import environment
from mtml_flows.provenance.bundles import Bundle, bundle, wheel
from mtml_flows.provenance.experiment_file import PortableExperiment, portable_experiment
from mtml_storage.runs.writer import RunWriter
from mtml_storage.store.access import remember_input

_distributions_by_module = cache(packages_distributions)


class Provenance:
    """Of one experiment, run by this process on the data sets with these names."""

    def __init__(self, experiment: Experiment, datasets: list[str]) -> None:
        self._experiment, self._datasets = experiment, datasets
        for own in experiment.own_methods.values():
            for module in own.reached.files.values():
                remember_input(Path(module.path))  # The run holds it, so it must be as private.

    def record(self, writer: RunWriter, cells: int) -> None:
        """Add an execution to the run, before it computes that many cells."""
        writer.keep_sources(dict(self._sources.values()))
        executions = [*writer.attributes["executions"], self._execution(cells)]
        writer.set_attributes(writer.attributes | {"executions": executions})

    def restore(self, writer: RunWriter) -> None:
        """Keep again those of the sources that the run had, and has lost to damage."""
        executions = writer.attributes["executions"]
        had = {name for each in executions for name in each.get("sources", {}).values()}
        writer.keep_sources({n: content for n, content in self._sources.values() if n in had})

    @cached_property
    def _portable(self) -> PortableExperiment:
        return portable_experiment(self._experiment)

    @cached_property
    def _sources(self) -> dict[str, Bundle]:
        return {"wheel": wheel(), "experiment": bundle(self._portable.files)}

    def _execution(self, cells: int) -> dict[str, Any]:
        own = self._experiment.own_methods
        imported = {module for each in own.values() for module in each.reached.imported_packages}
        theirs = [
            name for module in imported for name in _distributions_by_module().get(module, ())
        ]
        packages = environment.needed_packages(theirs)
        # What mtml itself needs is in the public index, however it came here.
        others = sorted(packages.keys() - environment.needed_packages().keys())
        return {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "cells": cells,
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            "processor": environment.processor(),
            "blas": environment.blas(),
            "packages": packages,
            "not_from_an_index": [n for n in others if not environment.is_from_an_index(n)],
            "code": {"sha256": environment.source_checksum(), "commit": environment.commit()},
            "software": environment.software_id(),
            "sources": {role: source.name for role, source in self._sources.items()},
            "datasets": self._datasets,
            "tables": self._portable.tables,
            "methods": {
                name: own[name].record["syntax_checksum"] if name in own else None
                for name in self._experiment.methods
            },
            "left_out": self._portable.left_out,
        }
