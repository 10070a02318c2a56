"""Bounded non-linear least squares, vectorised over many small problems."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Maps (..., n, parameters) and the indices of the n problems to (..., n, values).
Model = Callable[[NDArray, NDArray], NDArray]

MAX_ITERATIONS = 200
COST_TOLERANCE = 1e-5  # relative
MIN_COST = 1e-14
MAX_STEP = 1.5
MAX_DAMPING = 1e8
DIFFERENCE_STEP = 1e-5


class Solution(NamedTuple):
    parameters: NDArray  # (problems, parameters)
    jacobian: NDArray  # (problems, values, parameters)
    converged: NDArray


def solve_least_squares(model: Model, observed: NDArray, initial: NDArray, lower: NDArray, upper: NDArray) -> Solution:
    """Minimise ‖model(p) − observed‖² by Levenberg–Marquardt. Steps are capped, so p should be on a log scale."""
    problems = active = np.arange(len(initial))
    parameters, damping = np.clip(initial, lower, upper), np.full(len(initial), 1e-2)
    for _ in range(MAX_ITERATIONS):
        current, target = parameters[active], observed[active]
        fitted, jacobian = _linearize_model(model, current, active)
        residual = target - fitted
        cost, descent = np.vecdot(residual, residual), (residual[:, None] @ jacobian)[:, 0]
        at_bound = np.where(descent < 0, current <= lower[active], current >= upper[active])
        jacobian, descent = np.where(at_bound[:, None], 0, jacobian), np.where(at_bound, 0, descent)
        normal = jacobian.mT @ jacobian
        ridge = damping[active] * np.trace(normal, axis1=1, axis2=2).clip(MIN_COST)
        step = np.linalg.solve(normal + ridge[:, None, None] * np.eye(initial.shape[1]), descent[..., None])[..., 0]
        step /= np.maximum(np.abs(step).max(1, keepdims=True) / MAX_STEP, 1)
        trial = np.clip(current + step, lower[active], upper[active])
        residual = target - model(trial, active)
        reduction = cost - np.vecdot(residual, residual)

        accepted = reduction > 0
        parameters[active[accepted]] = trial[accepted]
        # Under heavy damping, a small accepted step does not imply convergence.
        converged = (np.abs(reduction) <= COST_TOLERANCE * cost + MIN_COST) & ((damping[active] < 1e-7) | ~accepted)
        damping[active] = np.maximum(damping[active] * np.where(accepted, 0.2, 6), 1e-12)
        active = active[~converged & (damping[active] < MAX_DAMPING)]
        if not len(active):
            break
    return Solution(parameters, _linearize_model(model, parameters, problems)[1], ~np.isin(problems, active))


def refit_linearized(solution: Solution, deltas: NDArray, ridge: NDArray) -> NDArray:
    """Return the parameters after one Gauss–Newton step, for (draws, problems, values) changes `deltas` in the data.

    This equals a full refit to first order (Davidson and MacKinnon 1999). The (problems, parameters) penalty `ridge`
    regularises parameters that the data do not identify.
    """
    normal = solution.jacobian.mT @ solution.jacobian
    diagonal = np.einsum("ijj->ij", normal)  # a writable view
    diagonal += ridge + 1e-12 * diagonal + 1e-30
    return solution.parameters + np.einsum("ipv,div->dip", np.linalg.solve(normal, solution.jacobian.mT), deltas)


def _linearize_model(model: Model, parameters: NDArray, problems: NDArray) -> tuple[NDArray, NDArray]:
    """Return the model's values and its forward-difference Jacobian."""
    offsets = DIFFERENCE_STEP * np.eye(parameters.shape[1] + 1, parameters.shape[1], -1)
    values = model(parameters + offsets[:, None], problems)
    return values[0], np.moveaxis(values[1:] - values[0], 0, -1) / DIFFERENCE_STEP
