"""The result of an estimator for one block of genes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

N_CURVE_POINTS = 25


class Curve(NamedTuple):
    """One quantity as a function of time, for plotting."""

    quantity: str
    observed: NDArray  # (times, genes)
    fitted: NDArray  # (N_CURVE_POINTS, genes), at `get_curve_times`


@dataclass(frozen=True)
class Rates:
    """`alpha`, `beta` and `gamma` have shape (draws, genes), and are NaN where the design cannot identify them."""

    alpha: NDArray
    beta: NDArray
    gamma: NDArray
    ratio: NDArray  # (genes,): γ/β, or 0 if splicing is not measured
    r2: NDArray  # (genes,)
    failures: dict[str, NDArray]  # gene mask by failure reason; the first matching reason is reported
    extra_columns: dict[str, NDArray] = field(default_factory=dict)  # (genes,) by var column
    curve: Curve | None = None


def get_curve_times(times: NDArray) -> NDArray:
    return np.linspace(0, times[-1], N_CURVE_POINTS)


def compute_splicing_rate(gamma: NDArray, ratio: NDArray) -> NDArray:
    """Return β from `ratio` = γ/β; NaN unless `ratio` is positive."""
    return gamma / np.where(ratio > 0, ratio, np.nan)
