"""The methods that a study can list, and the settings of a comparison."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from sdeflow.config.settings import FitSettings
from sdeflow.config.validation import validate_choice
from sdeflow.errors import SdeflowError
from sdeflow.messages import format_names

N_FOLDS = 5
ALL_CELLS = "all"
FOLDS = tuple(f"fold{index + 1}" for index in range(N_FOLDS))


@dataclass(frozen=True)
class Method:
    """`script` is under scripts/ and `environment` under envs/, unless `command` is set by the user."""

    title: str
    script: str | None = None
    environment: str | None = None
    gpu: bool = False
    command: str | None = None


MODELS = {
    "tree": Method("sdeflow, tree", "fit_compared.py"),
    "paper": Method("sdeflow, paper", "fit_compared.py", gpu=True),
}
PEERS = {
    "sdevelo": Method("sdevelo (authors')", "peers/run_sdevelo.py", "peers/sdevelo.yaml", gpu=True),
    "velocyto": Method("velocyto's model", "peers/run_scvelo.py", "peers/scvelo.yaml"),
    "scvelo_stochastic": Method("scVelo stochastic", "peers/run_scvelo.py", "peers/scvelo.yaml"),
    "scvelo_dynamical": Method("scVelo dynamical", "peers/run_scvelo.py", "peers/scvelo.yaml"),
    "unitvelo": Method("UniTVelo", "peers/run_unitvelo.py", "peers/unitvelo.yaml", gpu=True),
    "deepvelo": Method("DeepVelo", "peers/run_deepvelo.py", "peers/deepvelo.yaml"),
    "velovi": Method("veloVI", "peers/run_velovi.py", "peers/velovi.yaml", gpu=True),
    "dynamo": Method("Dynamo", "peers/run_dynamo.py", "peers/dynamo.yaml"),
    "velovae": Method("VeloVAE", "peers/run_velovae.py", "peers/sdevelo.yaml", gpu=True),
}
# These estimate a time but no velocity.
PSEUDOTIMES = {"monocle": Method("Monocle 2", "peers/run_monocle.py", "peers/scvelo.yaml")}
BUILT_IN = MODELS | PEERS | PSEUDOTIMES


@dataclass(frozen=True)
class ComparisonSettings:
    """The config's `comparison` block. docs/comparison.md describes each field."""

    time_limit_minutes: float = 720
    retry_failed: bool = False
    skip: Iterable[str] = ()
    method_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    own_methods: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, entry in self.own_methods.items():
            if name.lower() in BUILT_IN:
                raise SdeflowError(f"'{name}' in own_methods is the name of a built-in method. Choose another.")
            _validate_command(name, entry)
        self.validate_names(self.skip)
        self.validate_options(self.method_options)

    @property
    def methods(self) -> dict[str, Method]:
        return BUILT_IN | {name: Method(**{"title": name, **entry}) for name, entry in self.own_methods.items()}

    def validate_names(self, names: Iterable[str]) -> None:
        methods = self.methods
        for name in names:
            validate_choice("method", name, methods, "define it under comparison.own_methods")

    def validate_options(self, options: Mapping[str, Any]) -> None:
        self.validate_names(options)
        if models := sorted(options.keys() & MODELS.keys()):
            raise SdeflowError(f"method_options cannot set {format_names(models)}. Use the study's 'fit' block.")

    def select_methods(self, listed: Iterable[str], study_model: str) -> list[str]:
        """Return `study_model` and the `listed` methods that are not in `skip`, in the order of `methods`."""
        selected = ({*listed} - {*self.skip}) | {study_model}
        return [name for name in self.methods if name in selected]


def get_changed_settings(fit: FitSettings) -> dict[str, Any]:
    """Return the non-default settings that `fit.model` uses, ignoring `seed`."""
    defaults, values = asdict(FitSettings(fit.model, fit.seed)), asdict(fit)
    relevant = values if fit.model == "paper" else ("velocity", "root", "time")
    return {name: values[name] for name in relevant if values[name] != defaults[name]}


def _validate_command(name: str, entry: Mapping[str, Any]) -> None:
    try:
        shlex.split(entry["command"])
    except ValueError as error:
        raise SdeflowError(f"The command of method '{name}' cannot be parsed ({error}). Check its quotes.") from None
    if not all(placeholder in entry["command"] for placeholder in ("{input}", "{output}")):
        raise SdeflowError(f"The command of method '{name}' must contain {{input}} and {{output}}.")
    if "{script}" in entry["command"] and "script" not in entry:
        raise SdeflowError(f"The command of method '{name}' contains {{script}}. Set 'script' to that file.")
