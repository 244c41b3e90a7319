"""One round of the solver: survey the constraints, prove a gap, and descend if it is too wide.

With multipliers alpha_t, task t's loss lies above the line offset_t + <G_t, A>. At a point A:

    objective  = sum_t loss_t(A_t)             + penalty(A)
    lagrangian = sum_t [offset_t + <G_t, A_t>] + penalty(A)    <= objective
    bound     <= the least lagrangian over all A               <= the optimum

So the gap, objective - bound, has two parts. The mismatch, objective - lagrangian, falls as the
multipliers settle. The rest, lagrangian - bound, falls with descent.
"""

from dataclasses import dataclass, replace

import numpy as np

from mtml.numerics.linalg import Array
from mtml.solver.coupling import Candidate, Coupling, Surveys, SurveyTotals
from mtml.solver.lbfgs import descend
from mtml.solver.losses.base import STRETCHES, Loss, Smoothing, Survey
from mtml.solver.state import GAP_FLOOR, State
from mtml.solver.vectors import Point, space_of

# Tighter tolerances, and fits that need more steps a round than this, descend in float64.
FLOAT32_TOL, FLOAT32_STEPS = 1e-4, 60
USUAL_STEPS, MOST_STEPS = 15, 300
# If descent still lags far behind after this many rounds, it is the hard part of the fit.
USUAL_ROUNDS = 12
PATIENCE = 3e-3
# A rough fit ends at a mismatch of this many times `tol`, unless the last descent still divided
# the objective by more than ROUGH_FALL; and at the latest after this many descents.
ROUGH_SLACK, ROUGH_FALL, ROUGH_DESCENTS = 5, 3, 3
PENALTIES = 1.0, 1e4


def initial_state(point: Point) -> State:
    """The state before the first round."""
    return State(point, penalty=3.0, steps=8, patience=PATIENCE)


def warm_state(point: Point, rough: bool) -> State:
    """The first state of a fit that starts where one with other settings ended."""
    if rough:
        return State(point, penalty=4.0, steps=8, patience=3 * PATIENCE)
    return State(point, penalty=15.0, steps=12, patience=PATIENCE)


@dataclass(frozen=True)
class Assessment:
    """What a survey showed, for the descent that follows it."""

    surveys: Surveys
    objective: float
    #: This round's own relative gap, without the help of earlier rounds.
    gap: float
    #: The part of that gap which only better multipliers can close, not more descent.
    mismatch: float


def assess(
    state: State, coupling: Coupling, tol: float, *, last: bool, rough: bool
) -> tuple[State, Assessment]:
    """Update the multipliers, and the best objective and bound.

    A `rough` fit has no bound, and no best point until a descent has left little mismatch.
    """
    smoothing = _smoothing(state, coupling, tol, last)
    factors = coupling.factors(state.point)
    surveys = Surveys(*coupling.losses.map_and_sum(_survey, factors, smoothing))
    total, penalty = surveys.total, coupling.penalty(state.point)
    lagrangian = total.offset + total.linear + penalty
    if rough:
        objective = float(total.values[0]) + penalty
        mismatch = max(objective - lagrangian, 0) / max(objective, GAP_FLOOR)
        is_near = mismatch <= ROUGH_SLACK * tol and state.latest <= ROUGH_FALL * objective
        if last or is_near or len(state.history) >= ROUGH_DESCENTS:
            state = replace(state, objective=objective, best_point=coupling.sketch(state.point))
        return state, Assessment(surveys, objective, mismatch, mismatch)

    def best_stretch(losses: Array) -> tuple[Point, float]:
        """The point s A with the least objective, given the losses at each s of STRETCHES."""
        objective = losses[0] + penalty
        # Near the optimum the lagrangian is flat in s: penalty(s A) = penalty(A) - (s - 1) linear.
        guesses = losses + penalty - (STRETCHES - 1) * (total.linear if penalty else 0)
        best = guesses.argmin()
        if best > 0 and objective - guesses.min() > (objective - lagrangian) / 4:
            stretched = coupling.stretch(state.point, STRETCHES[best])
            if (value := losses[best] + coupling.penalty(stretched)) < objective:
                return stretched, value
        return state.point, objective

    point, objective = best_stretch(total.values)
    size, bound = max(objective, GAP_FLOOR), 0.0
    mismatch = max(objective - lagrangian, 0)
    # A bound this high ends the fit.
    goal = min(objective, state.objective) - tol * size
    if total.proves:
        worth_effort = goal if last or lagrangian >= goal else None
        if worth_effort is None and _lags(state, mismatch / size):
            # The schedule must not take a cheap bound's weakness for that of descent.
            worth_effort = lagrangian - mismatch
        bound = coupling.lower_bound(state.point, surveys, max(tol * size, mismatch), worth_effort)
        complete = total.complete
        if not complete and max(bound, state.bound) >= goal:
            values = coupling.losses.sum(_complete_values, factors, surveys.each, smoothing)
            point, objective = best_stretch(values)
            complete = True
        found = Candidate(point, objective, bound, surveys)
        proven = coupling.certify(found, smoothing, last) if complete else None
        if proven and proven.objective < state.objective:
            state = replace(state, objective=proven.objective, best_point=proven.point)
        best = proven.bound if proven else bound
        if best > state.objective + 1e-9 * size:  # Rounding has got the better of the proof.
            bound = best = 0.0
        state = replace(state, bound=float(np.maximum(best, state.bound)))
    gap = (objective - np.maximum(bound, 0)) / size
    return state, Assessment(surveys, objective, gap, mismatch / size)


def _smoothing(state: State, coupling: Coupling, tol: float, last: bool) -> Smoothing:
    # sum(alpha) <= objective, which can put the usual multiplier far below its cap.
    usual_multiplier = min(coupling.weight, min(state.objective, state.latest) / coupling.size)
    return Smoothing(
        penalty=2 * state.penalty * max(usual_multiplier, 1e-12),
        tol=tol,
        single_precision=_single_precision(state, tol),
        exact=state.exact or last,
        complete=last or bool(np.isnan(state.bound)),
    )


def improve(state: State, found: Assessment, coupling: Coupling, tol: float) -> State:
    """Descend on the smoothed objective, and set the schedule of the next round."""
    size = max(found.objective, GAP_FLOOR)
    change = abs(found.objective - state.latest) / size
    # objective - optimum is at most the gap, and likely near the mismatch or the last change.
    likely = min(max(found.mismatch, change, tol), 1)
    excess = size * np.fmin(np.fmin(state.gap, found.gap), likely)
    objective = coupling.prepare(state.point, found.surveys, max(excess, tol * size / 10))
    space = space_of(objective, coupling.losses)
    wanted = state.patience * coupling.accuracy(tol) * min(size, state.objective)
    with np.errstate(over="ignore", invalid="ignore"):  # The line search backs away from overflow.
        end = descend(
            space,
            int(state.steps),
            noise=size * (1e-7 if _single_precision(state, tol) else 1e-11),
            enough=max(wanted, objective.resolution),
        )
    state = replace(state, point=coupling.finish(space.point(end)), latest=found.objective)
    state = replace(state, exact=state.exact or change < 0.1)
    return _schedule(state, found, tol, model_lags=objective.resolution > wanted)


def _schedule(state: State, found: Assessment, tol: float, *, model_lags: bool) -> State:
    """Balance the two parts of the gap, by lag = (lagrangian - bound) / mismatch.

    A higher penalty brings the multipliers home in fewer rounds, but makes descent harder. So it
    rises while the mismatch is too wide, and falls, with more steps, while descent lags.
    """
    penalty, patience = state.penalty, state.patience
    steps = min(state.steps * 1.5, max(state.steps, USUAL_STEPS))
    lag = (found.gap - found.mismatch) / max(found.mismatch, 1e-3 * tol)
    # One bad round, as a new sample of constraints makes, is no sign that descent is hard.
    if lag > 10 and _lags(state, found.mismatch):
        penalty, steps = penalty / 1.6, min(2 * steps, MOST_STEPS)
    elif found.mismatch > 0.7 * tol and not (lag > 10 and found.gap < 0.5):
        penalty *= 2.5 if lag < 0.5 else 1.6
    elif found.mismatch < tol / 4 or lag > 30:
        penalty, steps = penalty / 1.25, min(steps * 1.25, MOST_STEPS)
    if model_lags:  # Longer descents cannot mend an objective that is only a local model.
        steps = min(steps, max(state.steps, 2 * USUAL_STEPS))
    elif len(state.history) > 1 and not lag < 1:
        patience /= 10
    return replace(state, penalty=np.clip(penalty, *PENALTIES), steps=steps, patience=patience)


def _lags(state: State, mismatch: float) -> bool:
    """Whether, late in a fit, even the best gap so far is far wider than the mismatch."""
    return len(state.history) >= USUAL_ROUNDS and state.gap > 10 * mismatch


def _single_precision(state: State, tol: float) -> bool:
    return tol >= FLOAT32_TOL and state.steps < FLOAT32_STEPS


def _survey(loss: Loss, factor: Array, smoothing: Smoothing) -> tuple[Survey, SurveyTotals]:
    survey = loss.survey(factor, smoothing)
    return survey, SurveyTotals(
        values=survey.values,
        offset=survey.offset,
        linear=np.vdot(factor @ survey.slope, factor),  # <G, L'L> = <L G, L>
        complete=survey.complete,
        proves=survey.proves,
        single_precision=survey.single_precision,
    )


def _complete_values(loss: Loss, factor: Array, survey: Survey, smoothing: Smoothing) -> Array:
    """The loss over all constraints, also where the survey skipped its scan."""
    return survey.values if survey.complete else loss.confirm(factor, smoothing)
