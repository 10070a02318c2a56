from pathlib import Path

from _job import load_settings, run_job

import pandas as pd

from sdeflow import io
from sdeflow.comparison import leaderboard, plots
from sdeflow.comparison.results import Comparison, tabulate_folds
from sdeflow.plotting import style

with run_job(snakemake, "Writing the leaderboard") as output:
    comparison = Comparison.load(snakemake.input.compared)
    folds = {Path(path).parent.name: Comparison.load(path) for path in snakemake.input.folds}
    fold_table = tabulate_folds(folds) if folds else None
    io.write_table(leaderboard.build_leaderboard(comparison), output.leaderboard)
    io.write_table(comparison.get_table("transitions"), output.transitions)
    io.write_table(comparison.get_table("flows"), output.flows)
    io.write_table(pd.DataFrame(columns=["fold", "method"]) if fold_table is None else fold_table, output.folds)
    style.save(plots.plot_method_streamlines(comparison, load_settings(snakemake)["clusters"]), output.streamlines)
    style.save(plots.plot_disagreement(comparison), output.disagreement)
    leaderboard.build_section(comparison, fold_table, output.streamlines, output.disagreement).save(output.section)
