"""When to scan all pairs, how far to look, and how many to keep."""

from dataclasses import dataclass

import numpy as np

from mtml.numerics.limits import PAIRS_PER_ROW
from mtml.numerics.linalg import Array
from mtml.solver.losses.scan import Findings, Scan

#: Impostors are kept up to this share beyond the margin, as they may violate it soon.
MARGIN_SLACK = 0.15
PROBES = 32
# However few the rows, this many pairs are kept without sampling.
LEAST_BUDGET = 1 << 18
SAMPLE_PER_ROW, LEAST_SAMPLE = 48, 1 << 16
MOST_RESTS = 4
# With fewer rows, a scan costs too little to skip.
FEWEST_ROWS_TO_REST = 500


@dataclass
class ScanSchedule:
    """What earlier scans have shown."""

    #: Whether the last scan saw more pairs than the budget.
    crowded: bool = False
    #: Pairs that no longer matter are kept while the set is below this multiple of a cheap one.
    patience: float = 2.0
    hinges: float = np.inf
    #: Surveys that may do without a scan.
    rests: int = 0

    def keeps_all(self, pairs: int, cheap: int) -> bool:
        """Whether the next scan should forget nothing."""
        return pairs < min(self.patience * cheap, LEAST_BUDGET)

    def run(self, scan: Scan, known_hinges: float, negligible: float, height: int) -> Findings:
        """Scan tasks of `height` rows. `known_hinges` is the sum over the previous working set."""
        n = len(scan.rows)
        budget = max(PAIRS_PER_ROW * n, LEAST_BUDGET)
        found = None if self.crowded else scan.run(n, budget)
        found = found or scan.run(max(SAMPLE_PER_ROW, LEAST_SAMPLE // n))
        assert found is not None
        if found.hinges > 2 * self.hinges + 1:  # A relapse: pairs were forgotten too soon.
            self.patience *= 2
        settled = found.hinges - known_hinges <= 3 * negligible
        sampled = found.working_set.shares.any() or scan.previous.shares.any()
        rests = settled and not sampled and self.hinges < np.inf and height >= FEWEST_ROWS_TO_REST
        self.crowded, self.hinges = found.seen > budget, found.hinges
        self.rests = MOST_RESTS if rests else 0
        return found


def cheap_pairs(n: int, d: int) -> int:
    """How many pairs a sweep can take before they outweigh the rest of a step."""
    return int(4000 + 4 * n + 0.5 * d * d)


def reach(embedded: Array, spans: Array, widest: Array, cheap: int, height: int) -> Array:
    """Per row, how far to look: a little past its `widest` margin, or as far as is cheap."""
    n = len(embedded)
    if n * height <= cheap:
        return np.where(widest > 0, 1e30 * np.maximum(widest, 0), -1.0)
    probes = np.linspace(0, n - 1, min(n, PROBES)).astype(int)
    probes = probes[widest[probes] > 0]
    norms = np.einsum("ij,ij->i", embedded, embedded)
    distances = norms[probes, None] + norms - 2 * embedded[probes] @ embedded.T
    low, own, past, high = spans[probes].T[:, :, None]
    columns = np.arange(n)
    rivals = ((low <= columns) & (columns < own)) | ((past <= columns) & (columns < high))
    ratios = (distances / widest[probes, None])[rivals]
    wanted = cheap * len(probes) // n
    if wanted < len(ratios):
        ratio = max(np.partition(ratios, wanted)[wanted], 1 + MARGIN_SLACK)
    else:
        ratio = 1e30 if n * height < 8 * cheap else 1 + MARGIN_SLACK
    return np.where(widest > 0, ratio * np.maximum(widest, 0), -1.0)
