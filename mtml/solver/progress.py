"""How far long work has come, and how long the rest will take."""

import math
import time
from typing import NamedTuple


class Progress(NamedTuple):
    """`done` of `total` steps of a stage. A total of 0 is one that is not known."""

    stage: str
    done: int
    total: int
    note: str = ""

    @property
    def is_first(self) -> bool:
        """Whether a stage begins here."""
        return not self.done and not self.note

    @classmethod
    def of_fit(cls, rounds: int, gap: float, tol: float) -> "Progress":
        """In percent of the way from a gap of 1 to `tol`, by its logarithm."""
        if math.isnan(gap):
            return cls("learning", 0, 0, f"round {rounds}")
        share = 1.0 if gap <= tol else math.log(min(gap, 1)) / math.log(max(tol, 1e-16))
        return cls("learning", int(100 * min(share, 1)), 100, f"round {rounds}, gap {gap:.1e}")


class TimeLeft:
    """At the mean pace since it was first asked. Steps that were done by then do not count."""

    def __init__(self) -> None:
        self._first: tuple[int, float] | None = None

    def __call__(self, done: int, total: int) -> str:
        """In words; empty while there is no pace, and at the end."""
        now = time.monotonic()
        first, began = self._first = self._first or (done, now)
        if not first < done < total:
            return ""
        seconds = (now - began) * (total - done) / (done - first)
        size, unit = (1, "s") if seconds < 100 else (60, "min") if seconds < 6000 else (3600, "h")
        return f"about {max(round(seconds / size), 1)} {unit} left"
