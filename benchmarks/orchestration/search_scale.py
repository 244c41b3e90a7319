"""How busy one adaptive search keeps many workers, and how much memory the driver needs for it.

    python benchmarks/orchestration/search_scale.py [--generation 200]

The race and Optuna's sampler are real, and the CPU time that they take advances a simulated clock.
The workers are simulated: each fit takes from 4 to 6 seconds on that clock. As on a cluster, the
driver does one thing at a time, and keeps a bounded number of jobs under way.
"""

import argparse
import heapq
import json
import math
import random
import time

import psutil
from search_quality import DISTRIBUTIONS, REPEATS

from mtml_flows.sweep.dispatch import JOBS_PER_THREAD
from mtml_flows.sweep.race import Budget, Fit, Race

DISPATCH_SECONDS = 0.0035  # The driver's CPU time for each Dask task, as overhead.py measures it.


def loss(fit: Fit, rng: random.Random) -> float:
    values = json.loads(fit.parameters)
    distances = [math.log10(values["gamma"]) - 3, values["mu"] - 0.3, values["n_votes"] / 5 - 1]
    return math.hypot(*distances) + rng.gauss(0, 0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--workers", type=int, default=100)
    parser.add_argument("--generation", type=int)
    args = parser.parse_args()
    race = Race(DISTRIBUTIONS, REPEATS, Budget(fits=10**9, generation=args.generation), seed=0)
    rng, free_at = random.Random(0), [0.0] * args.workers
    under_way: list[tuple[float, int, Fit]] = []
    now = busy = driver_seconds = longest_ask = 0.0
    trials = fits = memory = 0
    while trials < args.trials or under_way:
        while trials < args.trials and len(under_way) < JOBS_PER_THREAD * args.workers:
            started = time.process_time()
            fit = race.ask()
            spent = time.process_time() - started
            now, driver_seconds = now + spent, driver_seconds + spent
            longest_ask = max(longest_ask, spent)
            if fit is None:
                break
            now, seconds = now + DISPATCH_SECONDS, rng.uniform(4, 6)
            end = max(now, heapq.heappop(free_at)) + seconds
            heapq.heappush(free_at, end)
            heapq.heappush(under_way, (end, fit.position, fit))
            trials, fits, busy = max(trials, fit.trial + 1), fits + 1, busy + seconds
        end, position, fit = heapq.heappop(under_way)
        now = max(now, end)
        race.tell(position, loss(fit, rng), 5.0)
        if position % 100 == 0:
            memory = max(memory, psutil.Process().memory_info().rss)
    print(f"{trials} settings and {fits} fits in {now:.0f} simulated seconds")
    print(f"the workers were busy for {100 * busy / now / args.workers:.1f}% of that")
    print(f"the search took {driver_seconds:.0f} CPU seconds, at most {longest_ask:.2f} at once")
    print(f"this process held at most {memory / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
