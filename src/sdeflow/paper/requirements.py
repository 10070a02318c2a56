"""The results that the panels of Figures 2 to 5, and their supplementary figures, require."""

from collections.abc import Iterable

PBMC, STOCHASTIC, CONTROL = "pbmc68k", "pbmc68k_stochastic", "fig1_control"
SECTIONS = ("hcc1", "hcc2", "hcc3", "hcc4")
REPROGRAMMING, ERYTHROID = "reprogramming", "erythroid"
# A requirement is a study and one of these kinds of result, or the name of one of its analyses.
COMPARED, FIT, FOLDS, IMAGES, INTERACTIONS = "compared", "fit", "folds", "images", "interactions"
type Requirement = tuple[str, str]


def _require_results(studies: str | Iterable[str], *kinds: str) -> list[Requirement]:
    return [(study, kind) for study in ([studies] if isinstance(studies, str) else studies) for kind in kinds]


_NETWORK = _require_results(SECTIONS, FIT, "time_genes") + _require_results(SECTIONS[0], INTERACTIONS)
PANELS: dict[str, list[Requirement]] = {
    "fig2a": _require_results(PBMC, FIT),
    "fig2b": _require_results([PBMC, STOCHASTIC], COMPARED),
    "fig2d": _require_results(PBMC, COMPARED),
    "fig2e": _require_results(PBMC, COMPARED, FIT),
    "fig2f": _require_results(PBMC, COMPARED, FIT),
    "fig3a": _require_results(SECTIONS, COMPARED, IMAGES),
    "fig3b": _require_results(SECTIONS, COMPARED),
    "fig3c": _require_results(SECTIONS, COMPARED),
    "fig3d": _require_results(SECTIONS, COMPARED),
    "fig3e": _require_results(SECTIONS[2:], FIT, "boundary"),
    "fig3f": _NETWORK,
    "fig4a": _require_results(REPROGRAMMING, COMPARED),
    "fig4b": _require_results(REPROGRAMMING, COMPARED),
    "fig4c": _require_results(REPROGRAMMING, COMPARED, FOLDS),
    "fig4d": _require_results(REPROGRAMMING, COMPARED),
    "fig4e": _require_results(REPROGRAMMING, FIT, "cellrank"),
    "fig5a": _require_results(ERYTHROID, COMPARED),
    "fig5b": _require_results(ERYTHROID, COMPARED),
    "fig5c": _require_results(ERYTHROID, FIT),
    "fig5d": _require_results(ERYTHROID, FIT),
    "fig5e": _require_results(ERYTHROID, FIT, "time_genes"),
    "fig5f": _require_results(ERYTHROID, FIT, "go"),
    "fig5g": _require_results(ERYTHROID, FIT, "liana"),
    "fig5h": _require_results(ERYTHROID, FIT, "liana"),
}
# The letters in each row of a figure. Panel 2c is a simulation, so `simulation_figure` draws it as a single panel.
ROWS = {
    "fig2": ("a", "b", "c", "d", "ef"),
    "fig3": ("ab", "cd", "ef"),
    "fig4": ("ab", "cd", "e"),
    "fig5": ("ab", "c", "d", "ef", "gh"),
}
SUPPLEMENTS = {
    "figS4": _require_results(PBMC, COMPARED, FIT) + _require_results(CONTROL, COMPARED),
    "figS5": _require_results(PBMC, FIT, "cell_cycle"),
    "figS6": _require_results(SECTIONS, COMPARED),
    "figS7": _require_results(SECTIONS[:2], COMPARED),
    "figS8": _require_results(SECTIONS[2:], COMPARED),
    "figS9": _require_results(SECTIONS, COMPARED),
    "figS10": _NETWORK,
    "figS11": _require_results(REPROGRAMMING, COMPARED),
    "figS12": _require_results(REPROGRAMMING, COMPARED, FIT, "cellrank"),
    "figS13": _require_results(ERYTHROID, COMPARED, FIT),
    "figS14": _require_results(ERYTHROID, COMPARED, FIT, "go", "liana"),
    "figS15": _require_results(ERYTHROID, FIT, "liana"),
}


def _merge_panel_requirements(figure: str) -> list[Requirement]:
    panels = (PANELS.get(figure + letter, _require_results(CONTROL, COMPARED)) for letter in "".join(ROWS[figure]))
    return list(dict.fromkeys(requirement for panel in panels for requirement in panel))


BY_FIGURE = PANELS | {figure: _merge_panel_requirements(figure) for figure in ROWS} | SUPPLEMENTS
SECTION_FIGURES = {name for name, required in BY_FIGURE.items() if any(study in SECTIONS for study, _ in required)}
# These sample trajectories from the paper's model, which needs torch.
SAMPLING_FIGURES = {"fig2", "fig2e", "fig5", "fig5c"}
