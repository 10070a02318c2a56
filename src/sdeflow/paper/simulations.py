"""The simulated studies of Figure 1, Figures S1 to S3 and Figure 2c, and which of them every panel reads."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from sdeflow.config.comparison import MODELS
from sdeflow.errors import SdeflowError

ODE, SDE, BRANCHING, CONTROL = "ode", "sde", "branching", "control"
DYNAMIC = (ODE, SDE, BRANCHING)
# A panel reads the comparisons of all runs of a design, that of its first run, or the first run's counts.
_ALL_RUNS, _FIRST_RUN, _COUNTS = "all_runs", "first_run", "counts"
PANELS = {
    "fig1e": (_FIRST_RUN, (ODE, SDE)),
    "fig1f": (_ALL_RUNS, (ODE, SDE)),
    "figS1a": (_COUNTS, (ODE, SDE)),
    "figS1b": (_FIRST_RUN, (ODE, SDE)),
    "figS1c": (_FIRST_RUN, (ODE, SDE)),
    "figS2a": (_FIRST_RUN, (ODE,)),
    "figS2b": (_FIRST_RUN, (ODE, SDE)),
    "figS2c": (_FIRST_RUN, (ODE, SDE)),
    "figS3a": (_FIRST_RUN, (BRANCHING,)),
    "figS3b": (_FIRST_RUN, (BRANCHING,)),
    "figS3c": (_ALL_RUNS, (BRANCHING,)),
    "fig2c": (_FIRST_RUN, (CONTROL,)),
}
# The panels of every output file.
FIGURES = {name: [name] for name in PANELS} | {
    figure: [name for name in PANELS if name.startswith(figure)] for figure in ("fig1", "figS1", "figS2", "figS3")
}


class Run(NamedTuple):
    """One simulated data set. `n_genes` is None for the control, whose design sets its size."""

    design: str
    n_genes: int | None = None
    replicate: int = 1

    @property
    def directory(self) -> str:
        suffix = "" if self.n_genes is None else f"_{self.n_genes}_{self.replicate}"
        return f"fig1_{self.design}{suffix}"


def list_runs(block: Mapping[str, Any]) -> list[Run]:
    """Return the runs of the config's `simulations` block, in ascending order of `n_genes` within a design."""
    grid = product(DYNAMIC, sorted(block["genes"]), range(1, block["replicates"] + 1))
    return [*map(Run._make, grid), Run(CONTROL)]


def build_study_entries(block: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield an entry of `studies` for every run."""
    limits = block.get("limits", {})
    for name in limits:
        if name in MODELS or name not in block["methods"]:
            raise SdeflowError(f"'simulations.limits' names '{name}'. Use an external tool in 'simulations.methods'.")
    for run in list_runs(block):
        simulate = {**block["designs"][run.design]}
        entry = {key: block[key] for key in ("fit", "method_options") if key in block}
        if run.design == CONTROL:
            entry["clusters"] = "clusters"
        else:
            simulate |= {"n_genes": run.n_genes, "seed": run.replicate - 1}
            entry |= {"preprocess": {"normalize": False}, "embedding": "pca"}
        peers = [name for name in block["methods"] if _is_within_limit(run, limits.get(name, {}))]
        yield {"name": run.directory, "simulate": simulate, "methods": [*MODELS, *peers], **entry}


def list_required_runs(figure: str, block: Mapping[str, Any]) -> list[tuple[Run, bool]]:
    """Return the runs that `figure` reads, with True where it reads the counts instead of the comparison."""
    required = []
    for scope, designs in (PANELS[panel] for panel in FIGURES[figure]):
        for design in designs:
            runs = [run for run in list_runs(block) if run.design == design]
            required += [(run, scope == _COUNTS) for run in (runs if scope == _ALL_RUNS else runs[:1])]
    return list(dict.fromkeys(required))


def _is_within_limit(run: Run, limit: Mapping[str, int]) -> bool:
    if run.n_genes is None:
        return bool(limit.get("control", True))
    return run.n_genes <= limit.get("genes", run.n_genes) and run.replicate <= limit.get("replicates", run.replicate)
