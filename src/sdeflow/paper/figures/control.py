"""Figure 2c: the negative control, simulated cell types at steady state."""

import pandas as pd
from matplotlib.axes import Axes

from sdeflow.comparison.results import Comparison
from sdeflow.paper.figures import layouts, tiles
from sdeflow.paper.figures.panels import FULL_WIDTH, Panel
from sdeflow.plotting import style


def build_control_panel(comparison: Comparison) -> Panel:
    """Show the featured methods' streamlines, and every method's net flow beside its null expectation."""
    scores = tiles.concat_scores({"control": comparison}, "simulation")

    def draw_net_flow(ax: Axes) -> pd.DataFrame:
        table = tiles.draw_score_bars(ax, scores, "net_flow", "net flow", "simulation")
        ax.scatter(scores["null_flow"], range(len(scores)), 30, style.INK, marker="|", linewidths=0.8, zorder=3)
        ax.set_xlim(0, 1)
        return table.assign(null_flow=scores["null_flow"])

    row = [*tiles.create_method_tiles(comparison, color="clusters"), draw_net_flow]
    note = "No cell moves. Net flow is 0 without arrows and 1 if all cross a boundary one way; a stroke marks chance. "
    note += layouts.format_settings_note(comparison.summary)
    size = FULL_WIDTH, tiles.get_bar_chart_height(scores)
    return layouts.build_grid_panel("c", "Simulated cell types at rest", size, [row], note)
