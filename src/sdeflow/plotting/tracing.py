"""Tracing evenly spaced streamlines through the cells' velocities, on plain arrays.

matplotlib's streamplot is not used: its lines and arrowheads overshoot a mask, and these must not touch any cell
without a direction. Lengths are in grid units, and grid positions are complex numbers x + iy.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, gaussian_filter, minimum_filter
from scipy.spatial import KDTree

GRID_SIZE = 240  # along the longer side
PADDING = 2
SMOOTHING_SIGMA = 4.0
MAX_CELL_DISTANCE = 3.0  # from a line to the nearest cell with a velocity
SPARSE_CELL_COUNT = 1500  # with fewer cells, SMOOTHING_SIGMA and MAX_CELL_DISTANCE are scaled up
MIN_DENSITY = 0.04  # relative to the median cell's; excludes outliers
MIN_COHERENCE = 0.15  # norm of the mean velocity over the mean norm
LINE_SPACING = 4.5
MIN_LENGTH, MAX_LENGTH = 10, 70
CLEARANCE = 2.0  # from a line to the nearest obstacle
ARROWHEAD_VERTICES = np.array([2.3, -1.9 + 1.55j, -1.0, -1.9 - 1.55j])


@dataclass(frozen=True)
class Streamlines:
    """`lines` are (points, 2) arrays in flow order, `speeds` lie in [0, 1], and `arrowheads` is (arrowheads, 4, 2)."""

    lines: list[NDArray]
    speeds: list[float]
    arrowheads: NDArray


def trace_streamlines(
    points: NDArray, velocities: NDArray, obstacles: NDArray, density: float = 1.0, head_size: float = 1.0
) -> Streamlines:
    """Integrate the smoothed `velocities` (cells, 2) at `points`, keeping `CLEARANCE` from the points `obstacles`."""
    is_moving = np.hypot(*velocities.T) > 0
    grid_step = np.ptp(points, axis=0).max() / GRID_SIZE if is_moving.any() else 0
    if not grid_step:
        return Streamlines([], [], np.empty((0, len(ARROWHEAD_VERTICES), 2)))
    origin = points.min(0) - PADDING * grid_step
    field = _smooth_velocities((points - origin) / grid_step, velocities, is_moving)
    obstacle_tree = KDTree((obstacles - origin) / grid_step)

    def measure_clearance(line: NDArray) -> NDArray:
        return obstacle_tree.query(_to_points(line), distance_upper_bound=3 * CLEARANCE * head_size)[0]

    lines, speeds, arrowheads = [], [], []
    for full_line in _trace_spaced_lines(field, LINE_SPACING / density):
        clear_indices = np.flatnonzero(measure_clearance(full_line) > CLEARANCE)
        for segment in np.split(clear_indices, np.flatnonzero(np.diff(clear_indices) > 1) + 1):
            if len(segment) >= MIN_LENGTH / 2:
                line, middle = full_line[segment], len(segment) // 2
                lines.append(origin + grid_step * _to_points(line))
                speeds.append(abs(field[line.real.astype(int), line.imag.astype(int)]).mean())
                tangent = line[middle + 1] - line[middle - 1]
                arrowhead = line[middle] + head_size * ARROWHEAD_VERTICES * tangent / abs(tangent)
                if measure_clearance(arrowhead).min() > CLEARANCE * head_size:
                    arrowheads.append(arrowhead)
    max_speed = np.percentile(speeds, 90) if speeds else 1.0
    vertices = origin + grid_step * _to_points(np.reshape(arrowheads, (-1, len(ARROWHEAD_VERTICES))))
    return Streamlines(lines, [min(speed / max_speed, 1.0) for speed in speeds], vertices)


def _to_points(positions: NDArray) -> NDArray:
    return np.stack([positions.real, positions.imag], axis=-1)


def _smooth_velocities(points: NDArray, velocities: NDArray, is_moving: NDArray) -> NDArray:
    """Return the mean velocity in each grid bin, and 0 in the bins that lines must not enter, such as the border."""
    size, scale = GRID_SIZE + 2 * PADDING + 1, max(1.0, (SPARSE_CELL_COUNT / len(points)) ** 0.4)
    bins = np.ravel_multi_index(tuple(points.astype(int).T), (size, size))
    weights = (is_moving, ~is_moving, np.hypot(*velocities.T), *velocities.T)
    sums = np.reshape([np.bincount(bins, weight, size * size) for weight in weights], (-1, size, size))
    moving, stationary, speed, x, y = gaussian_filter(sums, SMOOTHING_SIGMA * scale, mode="constant", axes=(1, 2))
    allowed = distance_transform_edt(sums[0] == 0) <= MAX_CELL_DISTANCE * np.sqrt(scale)
    allowed &= moving > np.maximum(stationary, MIN_DENSITY * np.median(moving.ravel()[bins[is_moving]]))
    allowed &= (np.hypot(x, y) > MIN_COHERENCE * speed) & minimum_filter(np.ones_like(allowed), 3, mode="constant")
    return np.divide(x + 1j * y, moving, out=np.zeros(moving.shape, complex), where=allowed)


def _trace_spaced_lines(field: NDArray, spacing: float) -> list[NDArray]:
    """Seed a line wherever none is within `spacing`, and end it within `spacing` / 2 of another line."""
    directions = np.divide(field, abs(field), out=np.zeros_like(field), where=field != 0)
    is_covered, steps = np.zeros(field.shape, bool), np.arange(-int(spacing), int(spacing) + 1)
    offsets = (steps[:, None] + 1j * steps).ravel()

    def get_nearby_bins(line: NDArray, radius: float) -> tuple[NDArray, ...]:
        return tuple(_to_points(line[:, None] + offsets[abs(offsets) <= radius]).astype(int).clip(0, len(field) - 1).T)

    lines = []
    for x, y in np.random.default_rng(0).permutation(np.argwhere(field[::2, ::2]) * 2).tolist():
        if is_covered[x, y]:
            continue
        seed = complex(x + 0.5, y + 0.5)
        line = np.array([*_integrate_line(directions, seed, -1)[::-1], *_integrate_line(directions, seed, 1)[1:]])
        if len(line) >= MIN_LENGTH:
            lines.append(line)
            is_covered[get_nearby_bins(line, spacing)] = True
            directions[get_nearby_bins(line, spacing / 2)] = 0
    return lines


def _integrate_line(directions: NDArray, position: complex, sign: int) -> list[complex]:
    """Take unit steps by the midpoint rule, until the field is 0 or turns sharply, as at a source or a sink."""
    line = [position]
    previous = direction = directions.item(int(position.real), int(position.imag))
    while len(line) < MAX_LENGTH / 2:
        midpoint = position + sign * direction / 2
        position += sign * directions.item(int(midpoint.real), int(midpoint.imag))
        direction = directions.item(int(position.real), int(position.imag))
        if position == line[-1] or (direction * previous.conjugate()).real < 0.8:
            break
        line.append(position)
        previous = direction
    return line
