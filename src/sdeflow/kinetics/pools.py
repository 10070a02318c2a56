"""The models of the direct method: pools of labelled or unlabelled RNA that share β and γ, and their moments.

`by_species` selects the moments of unspliced and spliced RNA separately; otherwise they are those of the sum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sdeflow.kinetics import curves

Parameters = Mapping[str, NDArray]


@dataclass(frozen=True)
class Pool:
    labelled: bool
    # "turnover" is synthesis plus the decay of free initial values.
    # "pulse_chase" is a pulse whose last t hours are replaced by a chase.
    process: Literal["synthesis", "decay", "turnover", "pulse_chase"]
    stochastic: bool = False

    def list_initial_parameters(self, by_species: bool) -> list[str]:
        """Return the names of the parameters that hold this pool's moments at time 0."""
        if self.process == "synthesis":
            return []
        means, second_moments = (["u", "s"], ["uu", "us", "ss"]) if by_species else (["mean"], ["second moment"])
        moments = means + second_moments if self.stochastic else means
        return [f"{'new' if self.labelled else 'old'} {moment}" for moment in moments]

    def predict_moments(self, parameters: Parameters, times: NDArray, by_species: bool) -> list[NDArray]:
        """Return the means at `times`, followed by the factorial second moments if the pool is stochastic."""
        arguments = times, parameters["beta"], parameters["gamma"]
        initial = [parameters[name] for name in self.list_initial_parameters(by_species=True)]
        second: Sequence[NDArray] = ()
        if self.process == "decay":
            u, s = curves.compute_decay_means(*arguments, initial)
            if self.stochastic:
                second = curves.compute_decay_moments(*arguments, initial[2:])
        else:
            u, s = (parameters["alpha"] * mean for mean in curves.compute_synthesis_means(*arguments))
            if self.process == "pulse_chase":
                u, s = initial[0] - u, initial[1] - s
            elif self.process == "turnover":
                u, s = np.add((u, s), curves.compute_decay_means(*arguments, initial))
            if self.stochastic:
                variance = parameters["alpha_cv2"] * parameters["alpha"] ** 2
                uu, us, ss = curves.compute_synthesis_covariances(*arguments, parameters["switch_rate"])
                second = u * u + variance * uu, u * s + variance * us, s * s + variance * ss
        if by_species:
            return [u, s, *second]
        return [u + s, second[0] + 2 * second[1] + second[2]] if second else [u + s]


# By (experiment_type, model). The first pool is the labelled one.
POOLS = {
    ("kin", "deterministic"): (Pool(True, "synthesis"),),
    ("kin", "stochastic"): (Pool(True, "synthesis", stochastic=True),),
    ("kin", "mixture"): (Pool(True, "synthesis"), Pool(False, "decay")),
    ("kin", "mixture_deterministic_stochastic"): (Pool(True, "synthesis"), Pool(False, "decay", stochastic=True)),
    ("kin", "mixture_stochastic_stochastic"): (Pool(True, "synthesis", True), Pool(False, "decay", True)),
    ("deg", "deterministic"): (Pool(True, "decay"),),
    ("deg", "stochastic"): (Pool(True, "decay", stochastic=True),),
    ("deg", "mixture"): (Pool(True, "decay"), Pool(False, "turnover")),
    ("mix_pulse_chase", "deterministic"): (Pool(True, "pulse_chase"),),
}


def split_by_species(parameters: Parameters, pools: Sequence[Pool], ratio: NDArray) -> Parameters:
    """Add β, and divide the initial moments of u + s between u and s in the steady-state `ratio` = γ/β."""
    u, s = ratio / (1 + ratio), 1 / (1 + ratio)
    expanded = {**parameters, "beta": parameters["gamma"] / ratio}
    for pool in pools:
        sums = zip(pool.list_initial_parameters(by_species=False), ((u, s), (u * u, u * s, s * s)), strict=False)
        values = [fraction * parameters[name] for name, fractions in sums for fraction in fractions]
        expanded |= zip(pool.list_initial_parameters(by_species=True), values, strict=True)
    return expanded
