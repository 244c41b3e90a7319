"""The two illustrations of the multi-task paper: Figs. 3 and 4, as arrays."""

import numpy as np

from mtml.geometry import (
    frobenius_divergence,
    geometry_error,
    geometry_preserving_probability,
    von_neumann_divergence,
)
from mtml.numerics.linalg import Array
from mtml.transfer import transfer_metric

# Fig. 3: B, A1 and A2.
SCALES = ((3.0, 0.5), (2.65, 0.5), (3.0, 0.2))
MEASURES = ("frobenius", "von_neumann", "probability", "probability_sample", "geometry_error")

# Fig. 4. The paper gives no coordinates: these were picked so that its effect can appear.
TARGETS = np.array([[0.65, 0.02], [0.65, -0.02]])
CLASS_CENTRES = np.array([[-0.35, 0.48], [0.35, 0.48]])
SPREAD = 0.05
CLASS_SIZE = 14
STAGES = ("euclidean", "single_task", "von_neumann", "frobenius")


def compare_divergences(seed: int = 0) -> dict[str, Array]:
    """Fig. 3: 50 Gaussian `points`, the three `metrics`, and the `MEASURES` of A1 and A2 to B."""
    points = np.random.default_rng(seed).normal(size=(50, 2))
    metrics = np.array([np.diag(scales) for scales in SCALES])
    B = metrics[0]
    measures = [
        [
            frobenius_divergence(A, B),
            von_neumann_divergence(A, B),
            geometry_preserving_probability(A, B),
            geometry_preserving_probability(A, B, points),
            geometry_error(A, B),
        ]
        for A in metrics[1:]
    ]
    return {"points": points, "metrics": metrics, "measures": np.array(measures)}


def transfer_between_tasks(draw: int) -> dict[str, Array]:
    """Fig. 4, on one random draw of two tasks around a point at the origin.

    Task t trains on all of class t, and on only the farthest point of the other class. Its own
    metric is the one nearest to Euclidean that pushes these out. Equation 18 then starts from the
    other task's metric.

    Returns
    -------
    dict
        `points` (task, class, point, 2), `is_training` (task, class, point), `metrics`
        (task, stage, 2, 2) in the order of `STAGES`, and `is_impostor` (task, stage, class, point).
    """
    noise = np.random.default_rng(draw).normal(size=(2, 2, CLASS_SIZE, 2))
    points = CLASS_CENTRES[None, :, None] + SPREAD * noise
    lengths = np.linalg.norm(points, axis=-1)
    is_training = (lengths == lengths.max(axis=-1, keepdims=True)) | np.eye(2, dtype=bool)[
        ..., None
    ]

    def nearest_to(B: Array, task: int, divergence: str = "von_neumann") -> Array:
        return transfer_metric(B, TARGETS[task], points[task][is_training[task]], divergence)

    own = [nearest_to(np.eye(2), task) for task in (0, 1)]
    metrics = np.array(
        [
            [np.eye(2), own[task], *(nearest_to(own[1 - task], task, d) for d in STAGES[2:])]
            for task in (0, 1)
        ]
    )
    distances = np.einsum("tcpi,tsij,tcpj->tscp", points, metrics, points)
    perimeters = np.einsum("ti,tsij,tj->ts", TARGETS, metrics, TARGETS) + 1
    return {
        "points": points,
        "is_training": is_training,
        "metrics": metrics,
        "is_impostor": distances < perimeters[..., None, None] - 1e-5,
    }
