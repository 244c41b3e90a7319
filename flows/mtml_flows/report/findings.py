"""A run's main results, in sentences."""

import numpy as np

from mtml.tasks import listing
from mtml_flows.report.formats import share
from mtml_flows.report.results import Results, describe

_SHARING = ("von_neumann", "frobenius", "mtlmnn", "task_relationship", "common_subspace")


def sharing_method(results: Results) -> str | None:
    """The multi-task method to hold against Single Task, if the run has both."""
    if "single_task" not in results.methods or len(results.tasks) < 2:
        return None
    return next((name for name in _SHARING if name in results.methods), None)


def named(results: Results, method: str) -> str:
    """A method with its score at the smallest ratio."""
    mean, _ = results.interval(method, results.ratios[0])
    return f"{describe(method).title} ({100 * mean:.1f}%)"


def versus(results: Results, first: str, second: str) -> str:
    test = results.compare(first, second, results.ratios[0])
    if np.isnan(test.half_width):
        return f"{named(results, first)} cannot be told from {named(results, second)}."
    doubt = ", by the plain t-test only" if test.side else ", which may be chance"
    side = "worse" if _loss(results, test.mean) > 0 else "better"
    return (
        f"{named(results, first)} is {100 * abs(test.mean):.1f} ± {100 * test.half_width:.1f} "
        f"points {side} than {named(results, second)}{'' if test.is_clear else doubt}."
    )


def harmed_tasks(results: Results, method: str, instead_of: str) -> list[str]:
    """The tasks in which a method does significantly worse than another."""
    return [
        task
        for at, task in enumerate(results.tasks)
        if _loss(results, results.compare(method, instead_of, results.ratios[0], task=at).side) > 0
    ]


def against_plain(results: Results) -> list[str]:
    """The best learned metric against the best plain classifier, if the run has both."""
    ratio = results.ratios[0]
    present = [name for name in results.methods if len(results.select(name, ratio))]
    plain = [name for name in present if describe(name).family == "baseline"]
    learned = [n for n in present if n not in plain and describe(n).fit_key != "euclidean"]
    if not (plain and learned):
        return []
    first, second = (results.best(ratio, among=group) for group in (learned, plain))
    return [f"Would a plain classifier do? Of the best of each, {versus(results, first, second)}"]


def findings(results: Results) -> list[str]:
    """Who is best at the smallest ratio, and then how sharing and plain classifiers fare there."""
    ratio = results.ratios[0]
    present = [name for name in results.methods if len(results.select(name, ratio))]
    best = results.best(ratio)
    lead = f"On {results.dataset}, trained on {share(ratio)} of the rows, the lowest test error is "
    lead += f"that of {named(results, best)}"
    against = "euclidean" in present and best != "euclidean"
    sentences = [f"{lead}, against {named(results, 'euclidean')}." if against else f"{lead}."]
    if (method := sharing_method(results)) and {method, "single_task"} <= set(present):
        harmed = harmed_tasks(results, method, "single_task")
        harm = f"It harms {listing(harmed)}." if harmed else "No task is measurably harmed."
        sentences.append(f"Does sharing help? {versus(results, method, 'single_task')} {harm}")
    return sentences + against_plain(results)


def _loss(results: Results, difference: float) -> float:
    """Above zero if a difference in the deciding measure is for the worse."""
    return difference if "error" in results.measure else -difference
