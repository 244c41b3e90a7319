"""Compares settings that were fitted on different repeats, and on different numbers of them.

Some splits are harder than others, and one fit can be lucky. So the losses are fitted by

    loss[setting, repeat] = mean + quality[setting] + difficulty[repeat] + noise

with a ridge penalty, which draws a setting with few repeats towards the mean. The right penalty is
the variance of the noise over that of the qualities, and both are estimated from the losses.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import median_abs_deviation

LEAST_PENALTY, USUAL_PENALTY = 0.01, 1.0
# Splits tend to differ more than settings do, so their terms are shrunk less.
_DIFFICULTY_SHARE = 0.3
_FITS_TO_JUDGE_NOISE = 2


class _Terms(NamedTuple):
    quality: np.ndarray
    residuals: np.ndarray


def qualities(losses: np.ndarray) -> np.ndarray:
    """Each setting's term, from losses over (setting, repeat) with NaN where there is none.

    Lower is better. A setting with an infinite loss, which is a failed fit, gets infinity.
    """
    quality = np.where(np.isinf(losses).any(axis=1), np.inf, 0.0)
    is_sound = np.isfinite(quality) & ~np.isnan(losses).all(axis=1)
    if is_sound.any():
        sound = losses[is_sound]
        quality[is_sound] = _ridge(sound, _penalty(sound)).quality
    return quality.round(9)  # Equal losses then stay a tie, however the sums were rounded.


def _penalty(losses: np.ndarray) -> float:
    # Noise shows only where settings with several repeats have some of them in common.
    has_loss = ~np.isnan(losses)
    several = has_loss[has_loss.sum(axis=1) > 1]
    spare_fits = several.sum() - len(several) - several.any(axis=0).sum() + 1
    if spare_fits < _FITS_TO_JUDGE_NOISE:
        return USUAL_PENALTY
    terms = _ridge(losses, LEAST_PENALTY)
    noise = np.nansum(terms.residuals**2) / spare_fits
    # A few ruinous settings must not make the differences among the others look certain.
    signal = median_abs_deviation(terms.quality, scale="normal") ** 2 - noise
    return max(noise / signal, LEAST_PENALTY) if signal > noise else USUAL_PENALTY


def _ridge(losses: np.ndarray, penalty: float) -> _Terms:
    """With the qualities eliminated, one small linear system gives the difficulties."""
    has_loss, centred = ~np.isnan(losses), losses - np.nanmean(losses)
    weights = has_loss / (has_loss.sum(axis=1, keepdims=True) + penalty)
    system = np.diag(has_loss.sum(axis=0) + _DIFFICULTY_SHARE * penalty) - has_loss.T @ weights
    totals = np.nansum(centred, axis=0) - weights.T @ np.nansum(centred, axis=1)
    rest = centred - np.linalg.solve(system, totals)
    quality = np.nansum(weights * rest, axis=1)
    return _Terms(quality, rest - quality[:, None])
