"""Candidate flows on a node graph: the gradient of a potential, replaced by a rotation on each cycle."""

from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray

from sdeflow.model.direction.graph import NodeGraph

MAX_LOOPS = 12
N_CUTS = 120
MIN_CUT_RATIO = 0.1  # of the links across a closed cycle's weakest phase to the median
MIN_LOOP_WIDTH = 0.75  # in median edge lengths
PERIMETER_PENALTY = 0.05  # ranks a loop above the same loop with a detour


@dataclass(frozen=True)
class Cycle:
    """A rotation. Per node, `phase` is the angle as a complex number, and `membership` the rotation's weight."""

    phase: NDArray
    membership: NDArray
    perimeter: float

    def reverse(self) -> "Cycle":
        return Cycle(self.phase.conj(), self.membership, self.perimeter)

    def compute_cuts(self, graph: NodeGraph) -> tuple[NDArray, NDArray]:
        """Return the (cuts, nodes) angles from each of `N_CUTS` phases, and the links that cross each phase."""
        angles = np.angle(self.phase * np.exp(-2j * np.pi * np.arange(N_CUTS) / N_CUTS)[:, None])
        is_near = np.abs(angles) < np.pi / 2
        links = graph.edge_weights * np.minimum.outer(self.membership, self.membership)
        return angles, ((is_near & (angles < 0)) @ links * (is_near & (angles >= 0))).sum(1)

    def is_closed(self, graph: NodeGraph) -> bool:
        """Return whether cells link every phase to the next. A loop that a shortcut closes has a weak cut."""
        links = self.compute_cuts(graph)[1]
        return bool(links.min() > MIN_CUT_RATIO * np.median(links))


@dataclass(frozen=True)
class Field:
    """A flow towards higher `potential`, which is in units of geodesic distance, and round `cycles`."""

    potential: NDArray
    cycles: tuple[Cycle, ...] = ()

    @property
    def cycle_membership(self) -> NDArray:
        return np.max([np.zeros(len(self.potential)), *(cycle.membership for cycle in self.cycles)], axis=0)

    def compute_offsets(self) -> NDArray:
        """Return the antisymmetric matrix of how far node j lies downstream of a nearby node i."""
        offsets = self.potential - self.potential[:, None]
        for cycle in self.cycles:
            arcs = np.angle(cycle.phase * cycle.phase.conj()[:, None]) * cycle.perimeter / (2 * np.pi)
            offsets += np.minimum.outer(cycle.membership, cycle.membership) * (arcs - offsets)
        return offsets

    def coarsen(self, averaging: NDArray) -> "Field":
        """Return the field on groups of nodes; `averaging` is the row-stochastic (groups, nodes) matrix."""
        cycles = (Cycle(averaging @ c.phase, averaging @ c.membership, c.perimeter) for c in self.cycles)
        return Field(averaging @ self.potential, tuple(cycles))


def find_cycles(graph: NodeGraph, vertices: NDArray, radius: float) -> list[Cycle]:
    """Return rotations, in both directions, round the widest geodesic triangles between `vertices`.

    A triangle's width is the distance within which one node reaches all three sides. It is zero in a tree, and large
    round a ring or a disc. A node's membership falls to 0 at `radius` edge lengths from the loop.
    """
    distances, predecessors = graph.shortest_paths
    if len(vertices) < 3:
        return []
    starts, current = np.meshgrid(vertices, vertices, indexing="ij")
    side_distances = distances[current].astype(np.float32)
    while (current != starts).any():
        current = np.where(current == starts, current, predecessors[starts, current])
        np.minimum(side_distances, distances[current], out=side_distances)
    first, second, third = np.array(list(combinations(range(len(vertices)), 3))).T
    sides = ((first, second), (second, third), (third, first))
    widths = np.maximum.reduce([side_distances[side] for side in sides]).min(1)
    corners = vertices[np.column_stack([first, second, third])]
    perimeters = distances[corners, np.roll(corners, 1, axis=1)].sum(1)
    scores = np.where(widths > MIN_LOOP_WIDTH * graph.edge_length, widths - PERIMETER_PENALTY * perimeters, -np.inf)

    cycles: list[Cycle] = []
    while len(cycles) < 2 * MAX_LOOPS and np.isfinite(scores.max()):
        best = scores.argmax()
        loop = _trace_loop(predecessors, corners[best])
        cycle = _build_cycle(graph, loop, radius)
        cycles += [cycle, cycle.reverse()]
        is_covered = distances[loop].min(0) <= max(widths[best], radius * graph.edge_length / 1.5)
        scores[is_covered[corners].all(1)] = -np.inf
        scores[best] = -np.inf
    return cycles


def _trace_loop(predecessors: NDArray, corners: NDArray) -> NDArray:
    """Return the nodes on the shortest paths through `corners` and back."""
    loop = []
    for node, target in pairwise([*corners, corners[0]]):
        while node != target:
            loop.append(node)
            node = predecessors[target, node]
    return np.array(loop)


def _build_cycle(graph: NodeGraph, loop: NDArray, radius: float) -> Cycle:
    steps = graph.distances[loop, np.roll(loop, 1)]
    distances = graph.distances[:, loop]
    nearest = distances.min(1)
    weights = np.exp(-(distances**2 - nearest[:, None] ** 2) / (2 * steps.mean() ** 2))
    phase = weights @ np.exp(2j * np.pi * np.cumsum(steps) / steps.sum())
    membership = np.clip(2 - 2 * nearest / (radius * max(graph.edge_length, np.median(steps))), 0, 1)
    return Cycle(phase / (np.abs(phase) + 1e-12), membership, float(steps.sum()))


def compute_slope_operator(kernel: NDArray, offsets: NDArray) -> tuple[NDArray, NDArray]:
    """Return the operator of the local covariance with `offsets` under the row-stochastic `kernel`, and their variance.

    The variance includes a ridge, so that their ratio, the local slope, tends to zero where the field is flat.
    """
    centred = offsets - (kernel * offsets).sum(-1, keepdims=True)
    variance = (kernel * centred**2).sum(-1, keepdims=True)
    return kernel * centred, variance + 0.1 * np.median(variance, axis=-2, keepdims=True) + 1e-30
