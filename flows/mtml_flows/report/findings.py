"""A run's main results, in sentences."""

import json

import numpy as np

from mtml.data.tasks import listing
from mtml.experiments.protocol import SHARE
from mtml.selection import is_search_score
from mtml_flows.report.measures import Measure
from mtml_flows.report.results import Results

_SHARING = ("von_neumann", "frobenius", "mtlmnn", "task_relationship", "common_subspace")


def sharing_method(results: Results) -> str | None:
    """The multi-task method to hold against Single Task, if the run has both."""
    if "single_task" not in results.methods or len(results.tasks) < 2:
        return None
    return next((name for name in _SHARING if name in results.methods), None)


def named(results: Results, method: str) -> str:
    """A method with its score at the smallest ratio."""
    mean, _ = results.interval(method, results.ratios[0])
    return f"{results.name(method)} ({Measure(results.measure).in_words(mean)})"


def versus(results: Results, first: str, second: str) -> str:
    test = results.compare(first, second, results.ratios[0])
    if np.isnan(test.half_width):
        return f"{named(results, first)} cannot be told from {named(results, second)}."
    doubt = ", by the plain t-test only" if test.side else ", which may be chance"
    side = "worse" if _loss(results, test.mean) > 0 else "better"
    gap = Measure(results.measure).gap_in_words(test.mean, test.half_width)
    ending = "." if test.is_clear else f"{doubt}."
    return f"{named(results, first)} is {gap} {side} than {named(results, second)}{ending}"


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
    present = results.present(ratio)
    plain = [name for name in present if results.describe(name).family == "baseline"]
    learned = [n for n in present if n not in (*plain, *results.own_methods)]
    learned = [name for name in learned if results.describe(name).fit_key != "euclidean"]
    if not (plain and learned):
        return []
    first, second = (results.best(ratio, among=group) for group in (learned, plain))
    rival = "closed form" if results.searches else "plain classifier"
    rival = "plain regressor" if results.is_regression else rival
    return [f"Would a {rival} do? Of the best of each, {versus(results, first, second)}"]


def own_against_built_in(results: Results) -> list[str]:
    """The best of a user's estimators against the best built-in method."""
    ratio = results.ratios[0]
    own = [name for name in results.present(ratio) if name in results.own_methods]
    ours = [name for name in results.present(ratio) if name not in own]
    if not (own and ours):
        return []
    return [versus(results, *(results.best(ratio, among=group) for group in (own, ours)))]


def about_the_focus(results: Results) -> list[str]:
    """Where the method in focus stands, if a reader has named it or it is their own."""
    ratio, focus = results.ratios[0], results.reference
    present = results.present(ratio)
    others = [name for name in present if name != focus]
    is_wanted = focus == results.focus or focus in results.own_methods
    if not (is_wanted and others and focus in present):
        return []
    rank = results.ranked(ratio, among=present).index(focus) + 1
    lead = f"On {results.where(ratio)}, {results.name(focus)} ranks {rank} of {len(present)}."
    return [f"{lead} {versus(results, focus, results.best(ratio, among=others))}"]


def findings(results: Results) -> list[str]:
    """At the smallest ratio: the method in focus, the best, and sharing and plain classifiers."""
    ratio = results.ratios[0]
    present = results.present(ratio)
    best = results.best(ratio)
    if not present:
        return [f"On {results.title}, no method has a result with {results.training(ratio)}."]
    measure = Measure(results.measure)
    rows = (
        f"{results.size(ratio)} of the rows" if results.unit == SHARE else results.training(ratio)
    )
    lead = f"On {results.title}, trained on {rows}{' of a new task' if results.left_out else ''}, "
    lead += f"the {measure.top} {measure.title} is that of {named(results, best)}"
    against = "euclidean" in present and best != "euclidean"
    sentences = [f"{lead}, against {named(results, 'euclidean')}." if against else f"{lead}."]
    if (method := sharing_method(results)) and {method, "single_task"} <= set(present):
        harmed = harmed_tasks(results, method, "single_task")
        harm = f"It harms {listing(harmed)}." if harmed else "No task is measurably harmed."
        sentences.append(f"Does sharing help? {versus(results, method, 'single_task')} {harm}")
    # Where the only method of the user's own is in focus, that sentence has said it already.
    is_said = list(results.own_methods) == [results.reference]
    own = [] if is_said else own_against_built_in(results)
    return [*about_the_focus(results), *sentences, *against_plain(results), *own]


def _loss(results: Results, difference: float) -> float:
    """Above zero if a difference in the deciding measure is for the worse."""
    return -Measure(results.measure).sign * difference


def missing_scores(*all_results: Results) -> list[str]:
    """Why scores are NaN, with what holds alike for several scores or data sets said once."""
    found: dict[tuple[str, str], tuple[dict[str, None], dict[str, None]]] = {}
    for results in all_results:
        methods: dict[tuple[str, str], dict[str, None]] = {}
        for method, text in zip(
            results.cells["method"], results.cells.get("details", ()), strict=False
        ):
            for note in json.loads(text).get("notes", {}).items() if '"notes"' in text else ():
                methods.setdefault(note, {})[results.name(method)] = None
        for (score, reason), names in methods.items():
            if score == "r2" and results.folds:
                continue  # It is taken over a whole round of folds.
            whose = listing(list(names)) if len(names) <= 4 else f"{len(names)} methods"
            scores, titles = found.setdefault((whose, reason), ({}, {}))
            scores[score] = titles[results.title] = None
    notes = []
    for (whose, reason), (scores, titles) in found.items():
        what = "there is no result" if "error" in scores else f"{' or '.join(scores)} is NaN"
        place = f" on {', '.join(titles)}" if len(titles) < len(all_results) else ""
        if all(map(is_search_score, scores)):
            notes.append(f"{', '.join(scores)}{place}: left out where {reason}.")
        else:
            notes.append(f"For {whose}{place}, {what} where {reason}. Means leave that out.")
    for results in all_results:
        if results.one_class_tasks and not results.searches:
            place = f" of {results.title}" if len(all_results) > 1 else ""
            notes.append(
                f"Task {listing(results.one_class_tasks)}{place} has one class only, so its "
                "balanced accuracy is missing, as is every other score that needs the other class. "
                "Means leave that out."
            )
    return notes
