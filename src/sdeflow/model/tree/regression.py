"""Local linear regressions of node means, which give each gene's level and slope along the flow or along time."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sdeflow.model.tree.statistics import NodeStatistics

TIME_BANDWIDTH = 0.035
CHI_SQUARED_MEDIAN = 0.455  # with one degree of freedom


@dataclass(frozen=True)
class LocalFit:
    """The regression in one population. The operators are (nodes, nodes), and the fitted values (nodes, genes)."""

    statistics: NodeStatistics
    smoother: NDArray
    derivative: NDArray
    unspliced: NDArray
    spliced: NDArray
    slope: NDArray  # ds/dt

    @classmethod
    def from_statistics(cls, statistics: NodeStatistics, smoother: NDArray, derivative: NDArray) -> "LocalFit":
        unspliced, spliced = smoother @ statistics.means
        return cls(statistics, smoother, derivative, unspliced, spliced, derivative @ statistics.means[1])

    @property
    def degrees_of_freedom(self) -> float:
        """The number of independent observations that the smoothed values amount to."""
        return float(self.statistics.compute_cell_average(np.square(self.smoother).sum(1)) * len(self.smoother))

    def compute_noise_gain(self, first: NDArray, second: NDArray) -> NDArray:
        """Return the (nodes, nodes) map from the variance of cells to the covariance of two operators' outputs."""
        return first * second / self.statistics.sizes


@dataclass(frozen=True)
class TimeRegression:
    """The regression on the nodes' latent `time`, over the pairs of nodes that `is_related` (nodes, nodes) marks."""

    statistics: NodeStatistics
    time: NDArray
    is_related: NDArray

    @classmethod
    def from_statistics(cls, statistics: NodeStatistics, time: NDArray, is_related: NDArray) -> "TimeRegression":
        """Raise each gene's variances to the scatter between nodes of equal time, if that exceeds sampling noise."""
        gaps = np.where(is_related, np.abs(time - time[:, None]), np.inf)
        np.fill_diagonal(gaps, np.inf)
        partner = gaps.argmin(1)
        noise = statistics.variances / statistics.sizes[:, None]
        chi_squared = (statistics.means - statistics.means[:, partner]) ** 2 / (noise + noise[:, partner] + 1e-30)
        inflation = np.clip(np.median(chi_squared, axis=1, keepdims=True) / CHI_SQUARED_MEDIAN, 1, 1e6)
        covariance = statistics.covariance * np.sqrt(inflation.prod(0))
        inflated = replace(statistics, variances=statistics.variances * inflation, covariance=covariance)
        return cls(inflated, time, is_related)

    def fit(self, time: NDArray | None = None, bandwidth: float = TIME_BANDWIDTH) -> LocalFit:
        """Regress with a Gaussian kernel. `time` replaces the nodes' time, as after a warp."""
        time = self.time if time is None else time
        offsets = time - time[:, None]
        kernel = np.where(self.is_related, self.statistics.sizes * np.exp(-((offsets / bandwidth) ** 2) / 2), 0)
        kernel /= kernel.sum(1, keepdims=True)
        mean_offset = (kernel * offsets).sum(1, keepdims=True)
        offsets -= mean_offset
        derivative = kernel * offsets / ((kernel * offsets**2).sum(1, keepdims=True) + (bandwidth / 10) ** 2)
        return LocalFit.from_statistics(self.statistics, kernel - mean_offset * derivative, derivative)
