import cvxpy as cp
import numpy as np
import pytest

from mtml.exceptions import InputError
from mtml.experiments import toy
from mtml.transfer import transfer_metric


@pytest.mark.parametrize("divergence", ["von_neumann", "frobenius"])
@pytest.mark.parametrize("seed", range(3))
def test_equation_18_agrees_with_cvxpy(divergence, seed):
    rng = np.random.default_rng(seed)
    factor, near, far = rng.normal(size=(3, 4, 3))
    B, near = factor.T @ factor / 4, near / 3
    A = cp.Variable((3, 3), PSD=True)
    values, vectors = np.linalg.eigh(B)
    log_B = vectors * np.log(values) @ vectors.T
    objective = {
        "frobenius": cp.sum_squares(A - B),
        "von_neumann": -cp.von_neumann_entr(A) - cp.trace(A @ log_B) - cp.trace(A),
    }[divergence]
    margins = [f @ A @ f >= n @ A @ n + 1 for n, f in zip(near, far, strict=True)]
    cp.Problem(cp.Minimize(objective), margins).solve(solver="CLARABEL")
    found = transfer_metric(B, near, far, divergence)
    assert not np.allclose(found, B, atol=0.01)
    np.testing.assert_allclose(found, A.value, atol=2e-3 * abs(A.value).max())


def test_von_neumann_stays_in_the_range_of_a_low_rank_metric():
    found = transfer_metric(np.diag([1.0, 0]), [[0, 1]], [[0.5, 3]])
    np.testing.assert_allclose(found, np.diag([4.0, 0]), atol=1e-6)


@pytest.mark.parametrize("divergence", ["von_neumann", "frobenius"])
def test_constraints_that_conflict_are_refused(divergence):
    with pytest.raises(InputError, match="conflict"):
        transfer_metric(np.eye(2), [[1, 0], [0, 1]], [[0, 1], [1, 0]], divergence)


def test_in_the_toy_no_training_row_is_an_impostor_and_von_neumann_transfers_best():
    draws = [toy.transfer_between_tasks(draw) for draw in range(20)]
    for draw in draws:
        assert not (draw["is_impostor"][:, 1:] & draw["is_training"][:, None]).any()
    impostors = np.sum([draw["is_impostor"] for draw in draws], axis=(0, 1, 3, 4))
    counts = dict(zip(toy.STAGES, impostors, strict=True))
    assert counts["von_neumann"] < counts["frobenius"] < counts["single_task"]
