"""Which software and experiment file stand behind which of a run's finished cells.

Most runs have one setup. One that was resumed with other software, or merged, may have several.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mtml_storage.runs.reader import Run
from mtml_storage.runs.schema import OK

Execution = dict[str, Any]


class CellGroup(NamedTuple):
    software: str
    dataset: str
    method: str


@dataclass
class Setup:
    """An execution, and how many cells of each group it answers for."""

    execution: Execution
    cells: Counter[CellGroup] = field(default_factory=Counter)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(group.method for group in self.cells))

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(group.dataset for group in self.cells))

    @property
    def cells_of_other_software(self) -> int:
        """Those that a worker with other software computed."""
        own = ("", self.execution.get("software"))
        return sum(count for group, count in self.cells.items() if group.software not in own)


def find_setups(run: Run) -> list[Setup]:
    """The setups, first those with their sources, and then by their number of cells."""
    setups: dict[str, Setup] = {}
    for group, count in _finished_cells(run).items():
        execution = _execution_of(run, group)
        # Shards differ in their dates and machines, and share a setup all the same.
        identity = json.dumps([execution.get(key) for key in ("sources", "packages", "python")])
        setups.setdefault(identity, Setup(execution)).cells[group] += count
    return sorted(
        setups.values(), key=lambda each: ("sources" not in each.execution, -each.cells.total())
    )


def experiment_of(execution: Execution) -> str:
    """The name of the source with its experiment's file. Before format 3, it is empty."""
    return execution.get("sources", {}).get("experiment", "")


def _finished_cells(run: Run) -> Counter[CellGroup]:
    known = [name for name in CellGroup._fields if name in run.column_names]
    cells = run.columns("status", *known)
    software = cells.get("software", [""] * len(cells["status"]))
    rows = zip(cells["status"], software, cells["dataset"], cells["method"], strict=True)
    return Counter(CellGroup(*labels) for status, *labels in rows if status == OK)


def _execution_of(run: Run, group: CellGroup) -> Execution:
    """The latest that has the group's method and data, and if possible its software."""
    executions = run.attributes["executions"]
    estimator = run.attributes["settings"]["methods"][group.method].get("estimator", {})
    method = (group.method, estimator.get("syntax_checksum"))
    able = [
        each
        for each in executions
        if method in each.get("methods", {}).items() and group.dataset in each["datasets"]
    ]
    same_software = [each for each in able if each["software"] == group.software]
    before_format_3 = [each for each in executions if "sources" not in each]
    # A run that began before format 3 does not say which software computed a cell.
    return (same_software or able or before_format_3 or executions)[-1]
