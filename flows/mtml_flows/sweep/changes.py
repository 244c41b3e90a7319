"""What differs in how two runs were made: code, packages, data, machine or experiment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mtml_flows.sweep.record import differences
from mtml_storage.runs.reader import Run
from mtml_storage.runs.schema import OK

_PACKAGES_SHOWN = 8


@dataclass(frozen=True)
class Conditions:
    """A run's record, and the machines that computed its cells."""

    record: dict[str, Any]
    machines: list[str]

    @classmethod
    def of(cls, run: Run, cells: Mapping[str, np.ndarray] | None = None) -> "Conditions":
        """`cells` are the columns `machine` and `status`, if they have been read already."""
        if "machine" not in run.column_names:
            return cls(run.attributes, [])
        cells = cells or run.columns("machine", "status")
        return cls(run.attributes, sorted(set(cells["machine"][cells["status"] == OK]) - {""}))

    @property
    def execution(self) -> dict[str, Any]:
        """The last. A run with a finished cell has one."""
        return self.record["executions"][-1]


class Change(NamedTuple):
    kind: str
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


def changes(first: Conditions, second: Conditions) -> list[Change]:
    """From the first run to the second."""
    found = {
        "commit": _code(first.execution["code"], second.execution["code"]),
        "packages": _packages(first.execution, second.execution),
        "data": _data(first.record["datasets"], second.record["datasets"]),
        "machine": _machines(first.machines, second.machines),
        "experiment": "; ".join(_experiment(first.record, second.record)),
    }
    return [Change(kind, detail) for kind, detail in found.items() if detail]


def _code(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    if then["commit"] and now["commit"] and then["commit"] != now["commit"]:
        return f"{then['commit'][:12]} -> {now['commit'][:12]}"
    if then["sha256"] != now["sha256"]:  # Edits that are not committed, or mtml from a wheel.
        return f"mtml's source {then['sha256'][:12]} -> {now['sha256'][:12]}"
    return ""


def _packages(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    then, now = ({"Python": each["python"], **each["packages"]} for each in (first, second))
    # Before format 3 only a few were recorded, so one that is absent may have been there.
    names = [name for name in then if name in now and then[name] != now[name]]
    shown = [f"{name} {then[name]} -> {now[name]}" for name in names[:_PACKAGES_SHOWN]]
    if others := names[_PACKAGES_SHOWN:]:
        shown.append(f"also {', '.join(others)}")
    return ", ".join(shown)


def _data(then: dict[str, Any], now: dict[str, Any]) -> str:
    found = []
    for name in then | now:
        old, new = (each[name]["checksum"][:12] if name in each else "none" for each in (then, now))
        if old != new:
            found.append(f"{(then | now)[name].get('title') or name} {old} -> {new}")
    return ", ".join(found)


def _machines(then: list[str], now: list[str]) -> str:
    return f"{' and '.join(then)} -> {' and '.join(now)}" if then and now and then != now else ""


def _experiment(first: dict[str, Any], second: dict[str, Any]) -> Iterator[str]:
    yield from differences(first, second | {"datasets": first["datasets"]})
    for key in ("repeats", "grid", "random", "optimize"):
        then, now = first["config"].get(key), second["config"].get(key)
        if (then or now) and then != now:
            yield f"{key} was {then}, and is {now}"
