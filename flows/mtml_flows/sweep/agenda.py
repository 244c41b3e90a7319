"""What a run has left to compute: the chains of its plan, and the cells that its searches want."""

from collections.abc import Iterator
from dataclasses import dataclass

from mtml_flows.sweep.jobs import Job, Step
from mtml_flows.sweep.plan import Schedule
from mtml_flows.sweep.record import Record
from mtml_flows.sweep.search import Searches
from mtml_storage.runs.reader import Run
from mtml_storage.runs.schema import OK


@dataclass(frozen=True)
class Summary:
    """Counts of cells: those of the experiment, and how each of them came to be."""

    planned: int
    kept: int = 0
    computed: int = 0
    failed: int = 0  # Now, or earlier and not retried.

    @property
    def missing(self) -> int:
        return self.planned - self.kept - self.computed - self.failed


class Agenda:
    """The work that a record describes, less what the stored run has settled."""

    def __init__(self, record: Record, run: Run | None, *, retry_failed: bool = False) -> None:
        self.record, self.schedule = record, Schedule(record)
        self._parents = _parents(run, retry_failed) if run else {}
        self.searches = Searches(record, run, self._parents)
        self.summary = self._count()

    def chains(self) -> Iterator[tuple[Step, ...]]:
        return self.schedule.chains(self._parents)

    def jobs(self, run: Run) -> Iterator[Job | None]:
        """The jobs, and None whenever there is none to give until further results are in.

        The searches go first, since their next generations wait for them. Chains fill the gaps.
        """
        chains = self.chains()
        while True:
            cell = self.searches.next_cell()
            steps = (Step(cell, is_stored=False),) if cell else next(chains, None)
            yield Job.of(run, steps) if steps else None

    def _count(self) -> Summary:
        kept, failed = self.searches.kept, self.searches.failed
        planned = len(self.schedule) + kept + failed + self.searches.fits_left
        for key in (cell.key for cell in self.schedule.cells()) if self._parents else ():
            if self._parents.get(key) is not None:
                kept += 1
            elif key in self._parents:
                failed += 1
        return Summary(planned, kept, failed=failed)


def _parents(run: Run, retry_failed: bool) -> dict[str, str | None]:
    """The cells that are settled: each with its parent's key, or with None if it failed."""
    stored = zip(*run.columns("key", "parent", "status").values(), strict=True)
    incomplete = run.without_predictions()
    return {
        key: parent if status == OK else None
        for key, parent, status in stored
        if (status == OK or not retry_failed) and key not in incomplete
    }
