from _job import load_settings, run_job

from sdeflow import io
from sdeflow.paper.figures.simulated import SimulationResults, build_leaderboard

with run_job(snakemake, "Writing the simulations' leaderboard") as output:
    scores = SimulationResults(**load_settings(snakemake)).get_scores()
    io.write_table(scores, output.runs)
    io.write_table(build_leaderboard(scores), output.means)
