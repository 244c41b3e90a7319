"""The loops over pairs of rows behind the LMNN loss.

Row i's impostors are `others[starts[i]:starts[i + 1]]`, in rising order, each with one multiplier
per target. All of row i's terms count `worths[i]` times, and its multipliers are per unit of that.
A row with `shares[i] > 0` is *sampled*: each kept impostor stands for that many.
Numba's cache notices edits to this file only: touch it after changing `_compile.py`.
"""

import numpy as np

from mtml.numerics.linalg import Array
from mtml.solver.losses._compile import add_pair, kernel, squared_distance

NO_MARGIN = -1e250
CHUNK = 64


def _sweep(
    embedded: Array,
    targets: Array,
    starts: Array,
    others: Array,
    alphas: Array,
    shares: Array,
    penalties: Array,
    worths: Array,
    mu: float,
    first: int,
    last: int,
    forces: Array,
) -> float:
    """The smoothed loss of rows first..last; adds half its gradient in the rows to `forces`."""
    k = targets.shape[1]
    margins, pulls = np.empty(k), np.empty(k)
    distances, active = np.empty(CHUNK), np.empty(CHUNK, np.int32)
    total = 0.0
    for i in range(first, last):
        count, pull = 0, (1 - mu) * worths[i]
        while count < k and targets[i, count] >= 0:
            distance = squared_distance(embedded, i, targets[i, count])
            total += pull * distance
            margins[count], pulls[count] = 1 + distance, 0.0
            count += 1
        penalty, share = penalties[i], max(shares[i], 1.0) * worths[i]
        softness, hinges = 0.5 / penalty, 0.0
        # Three loops without branches, so that the rows' cache misses overlap.
        for begin in range(np.uint64(starts[i]), np.uint64(starts[i + 1]), np.uint64(CHUNK)):
            size = np.uint64(min(starts[i + 1] - np.int64(begin), CHUNK))
            for slot in range(size):
                distances[slot] = squared_distance(embedded, i, others[begin + slot])
            pushing = np.uint64(0)
            for slot in range(size):
                distance, push = distances[slot], 0.0
                for j in range(np.uint64(count)):
                    violation, old = margins[j] - distance, alphas[begin + slot, j]
                    new = min(max(old + penalty * violation, 0.0), mu)
                    hinges += new * violation - softness * (new - old) * (new - old)
                    pulls[j] += new
                    push += new
                distances[pushing], active[pushing] = -share * push, others[begin + slot]
                pushing += np.uint64(push > 0)
            for slot in range(pushing):
                add_pair(forces, embedded, i, active[slot], distances[slot])
        total += share * hinges
        for j in range(count):
            add_pair(forces, embedded, i, targets[i, j], pull + share * pulls[j])
    return total


sweep = {4: kernel(_sweep, "32"), 8: kernel(_sweep, "64")}


@kernel
def target_distances(embedded: Array, targets: Array) -> Array:
    """Squared distances to the targets; NO_MARGIN where a row has too few."""
    distances = np.empty(targets.shape)
    for i in range(targets.shape[0]):
        for j in range(targets.shape[1]):
            missing = targets[i, j] < 0
            distances[i, j] = NO_MARGIN if missing else squared_distance(embedded, i, targets[i, j])
    return distances


@kernel
def update_multipliers(
    embedded: Array,
    margins: Array,
    starts: Array,
    others: Array,
    alphas: Array,
    shares: Array,
    penalties: Array,
    worths: Array,
    mu: float,
    first: int,
    last: int,
    updated: Array,
) -> float:
    """One step of the augmented Lagrangian, for rows that are not sampled; and their hinges."""
    hinges = 0.0
    for i in range(first, last):
        if shares[i] == 0:
            for pair in range(starts[i], starts[i + 1]):
                distance = squared_distance(embedded, i, others[pair])
                for j in range(margins.shape[1]):
                    violation = margins[i, j] - distance
                    hinges += worths[i] * max(violation, 0.0)
                    updated[pair, j] = min(max(alphas[pair, j] + penalties[i] * violation, 0.0), mu)
    return hinges


@kernel
def collect(
    near: Array,
    first: int,
    spans: Array,
    embedded: Array,
    rows: Array,
    targets: Array,
    margins: Array,
    reach: Array,
    old_starts: Array,
    old_others: Array,
    old_alphas: Array,
    old_shares: Array,
    penalties: Array,
    worths: Array,
    penalty_ratio: float,
    limit: int,
    exact: bool,
    sticky: bool,
    mu: float,
    counts: Array,
    shares: Array,
    others: Array,
    alphas: Array,
    weights: Array,
    missed: Array,
) -> tuple[int, float, float, int]:
    """Turn a block of screened pairs into a working set, and sum its hinges exactly.

    `near[i - first]` flags at least the rows within `reach[i]`. A row with more than `limit`
    impostors is sampled: its multipliers follow from its violations, at `penalty_ratio` times its
    penalty, and what the sample misses of their forces on `rows` is added to `missed`.
    Unless `exact`, the sample is all that is looked at, and the sum is an estimate.
    Returns the pairs kept, the hinges' sum, the missed multipliers' sum, and the pairs seen.
    """
    k = margins.shape[1]
    words = near.view(np.uint64)
    found, distances = np.empty(near.shape[1], np.int32), np.empty(near.shape[1])
    pulls = np.empty(k)
    kept, hinges, offset, seen = 0, 0.0, 0.0, 0
    for line in range(near.shape[0]):
        i, worth = first + line, worths[first + line]
        if old_shares[i] == 0:
            for pair in range(old_starts[i], old_starts[i + 1]):
                for j in range(k):
                    if sticky or old_alphas[pair, j] > 0:
                        near[line, old_others[pair]] = 2
        flagged = 0
        for side in range(2):
            low, high = spans[i, 2 * side], spans[i, 2 * side + 1]
            for word in range(low >> 3, (high + 7) >> 3):
                if words[line, word]:
                    for other in range(max(low, word << 3), min(high, (word + 1) << 3)):
                        found[flagged] = other
                        flagged += near[line, other] != 0
        skip = 1 if exact or flagged <= limit else (flagged + limit - 1) // limit
        count = 0
        for index in range(i % skip, flagged, skip):
            other = found[index]
            distance = squared_distance(embedded, i, other)
            for j in range(k):
                hinges += worth * skip * max(margins[i, j] - distance, 0.0)
            found[count], distances[count] = other, distance
            count += (distance < reach[i]) | (near[line, other] == 2)
        seen += skip * count
        begin = kept
        if skip == 1 and count <= limit:
            shares[i] = 0
            old = old_starts[i] if old_shares[i] == 0 else old_starts[i + 1]
            for index in range(count):
                while old < old_starts[i + 1] and old_others[old] < found[index]:
                    old += 1
                known = old < old_starts[i + 1] and old_others[old] == found[index]
                others[kept] = found[index]
                for j in range(k):
                    alpha = old_alphas[old, j] if known else 0.0
                    if old_shares[i] > 0 and margins[i, j] > distances[index]:
                        alpha = mu
                    alphas[kept, j], weights[kept, j] = alpha, worth * alpha
                kept += 1
        else:
            stride = max((count + limit - 1) // limit, 1)
            shares[i] = skip * stride
            penalty, wait = penalty_ratio * penalties[i], i % stride
            for j in range(k):
                pulls[j] = 0.0
            for index in range(count):
                unseen = worth * (1.0 - stride if wait == 0 else 1.0)
                push = 0.0
                for j in range(k):
                    violation = margins[i, j] - distances[index]
                    alpha = min(max(mu / 2 + penalty * violation, 0.0), mu)
                    pulls[j] += unseen * alpha
                    push += unseen * alpha
                    if wait == 0:
                        alphas[kept, j], weights[kept, j] = mu / 2, worth * shares[i] * alpha
                if push != 0:
                    add_pair(missed, rows, i, found[index], -push)
                    offset += push
                if wait == 0:
                    others[kept] = found[index]
                    kept, wait = kept + 1, stride
                wait -= 1
            for j in range(k):
                if pulls[j] != 0:
                    add_pair(missed, rows, i, targets[i, j], pulls[j])
        counts[i] = kept - begin
    return kept, hinges, offset, seen


@kernel
def spread(
    rows: Array,
    targets: Array,
    starts: Array,
    others: Array,
    weights: Array,
    sign: float,
    first: int,
    last: int,
    forces: Array,
) -> None:
    """Add forces F such that rows' F sums weights * (x_ij x_ij' + sign * x_il x_il')."""
    k = targets.shape[1]
    pulls = np.empty(k)
    for i in range(first, last):
        for j in range(k):
            pulls[j] = 0.0
        for pair in range(starts[i], starts[i + 1]):
            push = 0.0
            for j in range(k):
                pulls[j] += weights[pair, j]
                push += weights[pair, j]
            if push > 0:
                add_pair(forces, rows, i, others[pair], sign * push)
        for j in range(k):
            if pulls[j] > 0:
                add_pair(forces, rows, i, targets[i, j], pulls[j])


@kernel
def stretched_hinges(
    embedded: Array, margins: Array, starts: Array, others: Array, worths: Array, stretches: Array
) -> Array:
    """The hinges' sum with the metric times each stretch >= 1, which violates nothing new."""
    sums = np.zeros(len(stretches))
    for i in range(margins.shape[0]):
        for pair in range(starts[i], starts[i + 1]):
            distance = squared_distance(embedded, i, others[pair])
            for j in range(margins.shape[1]):
                if margins[i, j] > distance:
                    for index in range(len(stretches)):
                        sums[index] += worths[i] * max(
                            1 + stretches[index] * (margins[i, j] - 1 - distance), 0.0
                        )
    return sums
