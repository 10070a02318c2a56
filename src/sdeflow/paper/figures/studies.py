"""Writing a figure or panel of the paper's four studies, by target name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from sdeflow.errors import SdeflowError
from sdeflow.paper import requirements
from sdeflow.paper.figures.panels import Panel, write_panels
from sdeflow.paper.figures.sources import Sources

SIMULATED_BANNER = "Simulated stand-in: not the paper's data"
_MODULES = {requirements.PBMC: "pbmc", requirements.REPROGRAMMING: "reprogramming", requirements.ERYTHROID: "erythroid"}


def write_figure(
    name: str, pdf: Path, png: Path, csv: Path, files: Mapping[str, Mapping[str, str]], rehearsal: bool = False
) -> None:
    """Write the target `name`. `files` maps study and role to a path. Simulated data requires `rehearsal=True`."""
    sources = Sources(files, is_standalone=name not in requirements.ROWS)
    if (simulated_study := sources.find_simulated_study()) and not rehearsal:
        raise SdeflowError(
            f"The study '{simulated_study}' holds simulated data, so {name} could be mistaken for the paper's. "
            "Set 'rehearsal: true' to label the figure and write it to a separate directory."
        )
    first_study, _ = requirements.BY_FIGURE[name][0]
    module = import_module(f"sdeflow.paper.figures.{_MODULES.get(first_study, 'liver')}")
    if name in requirements.SUPPLEMENTS:
        rows = module.SUPPLEMENTS[name](sources)
    else:
        rows = [[module.PANELS[letter](sources) for letter in row] for row in requirements.ROWS.get(name, name[-1])]
    write_panels([*map(_equalize_heights, rows)], pdf, png, csv, SIMULATED_BANNER if simulated_study else "")


def _equalize_heights(row: Sequence[Panel]) -> list[Panel]:
    """Pad the panels and their notes to a common height, so that the panel letters align."""
    height, line_count = max(panel.size[1] for panel in row), max(len(panel.note.splitlines()) for panel in row)
    notes = ["\n".join((panel.note.splitlines() + [" "] * line_count)[:line_count]) for panel in row]
    return [replace(panel, size=(panel.size[0], height), note=note) for panel, note in zip(row, notes, strict=True)]
