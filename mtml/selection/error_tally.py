"""The RMSE and MAE of predictions that arrive a block at a time."""

from dataclasses import dataclass

import numpy as np

from mtml.numerics.linalg import Array


@dataclass
class ErrorTally:
    count: int = 0
    sizes: float = 0.0
    squares: float = 0.0

    def add(self, errors: Array) -> None:
        """NaN stands for a row without an outcome."""
        errors = errors[np.isfinite(errors)]
        self.count += len(errors)
        self.sizes += float(np.abs(errors).sum())
        self.squares += float(errors @ errors)

    def __str__(self) -> str:
        rmse, mae = np.sqrt(self.squares / self.count), self.sizes / self.count
        return f"RMSE {rmse:.5g}, MAE {mae:.5g}"
