"""The kinetics estimators of each experiment type. Standard library only: Snakemake imports it on its host."""

from typing import NamedTuple

from sdeflow.errors import SdeflowError

AUTO = "auto"


class Estimator(NamedTuple):
    model: str
    est_method: str
    assumption_mRNA: str


_STEADY_STATE = (
    *(Estimator("stochastic", method, "ss") for method in ("gmm", "negbin")),
    *(Estimator("deterministic", method, "ss") for method in ("ols", "rlm", "ransac")),
)
_MEAN_RATIO = Estimator("deterministic", "sci-fate", "ss")


def _list_direct_estimators(*models: str) -> tuple[Estimator, ...]:
    return tuple(Estimator(model, "direct", "kinetic") for model in models)


# "auto" selects the first estimator that matches the other options.
ESTIMATORS = {
    "conventional": _STEADY_STATE,
    "one-shot": (*_STEADY_STATE, _MEAN_RATIO),
    "kin": (
        *_list_direct_estimators("mixture", "deterministic", "stochastic"),
        *_list_direct_estimators("mixture_deterministic_stochastic", "mixture_stochastic_stochastic"),
        *(Estimator(model, "twostep", rna) for model in ("deterministic", "stochastic") for rna in ("kinetic", "ss")),
    ),
    "deg": (
        *_list_direct_estimators("deterministic", "stochastic", "mixture"),
        Estimator("deterministic", "twostep", "kinetic"),
    ),
    "mix_std_stm": (_MEAN_RATIO,),
    "mix_pulse_chase": (*_list_direct_estimators("deterministic"), Estimator("deterministic", "twostep", "kinetic")),
}


def select_estimator(experiment_type: str, requested: Estimator, use_mean_ratio: bool) -> Estimator:
    """Return the first estimator that matches `requested`, in which "auto" matches any value."""
    supported = ESTIMATORS[experiment_type]
    for estimator in (_MEAN_RATIO,) if use_mean_ratio else supported:
        if all(value in (AUTO, candidate) for value, candidate in zip(requested, estimator, strict=True)):
            return estimator
    description = _format_estimator(requested) + (", one_shot_method='sci-fate'" if use_mean_ratio else "")
    raise SdeflowError(
        f"experiment_type={experiment_type!r} has no estimator with {description}. These work:\n"
        + "\n".join(f"  {_format_estimator(estimator)}" for estimator in supported)
    )


def _format_estimator(estimator: Estimator) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in estimator._asdict().items() if value != AUTO)
