"""What a run is measured by: each measure's name in reports, its direction and its digits."""

import math
from dataclasses import dataclass
from typing import Any

from mtml.selection import ERRORS_OF_SCORERS, is_regression_score
from mtml_flows.report.formats import number

_SHARES = {
    "error": "test error",
    "balanced_error": "balanced test error",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}
_OF_NUMBERS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_ERRORS = ("error", "balanced_error", "rmse", "mae")


@dataclass(frozen=True)
class Measure:
    """An error or accuracy, shown in percent, or a score, which goes by its name."""

    name: str

    @classmethod
    def deciding(cls, scoring: str | None) -> "Measure":
        """The stored value that a protocol's `scoring` stands for: an error, or else the score."""
        name = scoring or "accuracy"
        return cls(ERRORS_OF_SCORERS.get(name, cls(name).stored))

    @property
    def title(self) -> str:
        return (_SHARES | _OF_NUMBERS).get(self.name, self.name)

    @property
    def heading(self) -> str:
        return self.title.capitalize() if self.is_share else self.title

    @property
    def is_share(self) -> bool:
        return self.name in _SHARES

    @property
    def stored(self) -> str:
        """An accuracy is read from its error, which folds pool."""
        return self.name.replace("accuracy", "error") if self.is_share else self.name

    @property
    def sign(self) -> int:
        """1 if higher is better, and else -1."""
        return -1 if self.name in _ERRORS else 1

    def loss(self, value: Any) -> Any:
        """A value turned so that lower is better. The same turn brings a loss back."""
        return -self.sign * value

    @property
    def scale(self) -> int:
        return 100 if self.is_share else 1

    @property
    def with_unit(self) -> str:
        return f"{self.title} in %" if self.is_share else self.title

    @property
    def top(self) -> str:
        return "highest" if self.sign > 0 else "lowest"

    def text(self, mean: float, half_width: float = math.nan, *, sign: str = "") -> str:
        """For a table."""
        return number(self.scale * mean, self.scale * half_width, self._digits(mean), sign)

    def in_words(self, mean: float) -> str:
        return f"{100 * mean:.1f}%" if self.is_share else f"{mean:.{self._digits(mean)}f}"

    def gap_in_words(self, mean: float, half_width: float) -> str:
        if self.is_share:
            return f"{100 * abs(mean):.1f} ± {100 * half_width:.1f} points"
        return f"{number(abs(mean), half_width, self._digits(half_width))} in {self.title}"

    def _digits(self, value: float) -> int:
        """The decimals to show. An error in the outcome's unit gets four significant digits."""
        if self.is_share:
            return 2
        is_in_units = is_regression_score(self.name) and self.name != "r2"
        if not (is_in_units and math.isfinite(value) and value):
            return 3
        return min(max(3 - math.floor(math.log10(abs(value))), 0), 12)
