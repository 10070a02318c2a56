from _job import load_settings, run_job

from sdeflow.paper.figures.simulated import SimulationResults
from sdeflow.paper.figures.validation import write_figure

with run_job(snakemake, f"Drawing {snakemake.wildcards.name}") as output:
    write_figure(
        snakemake.wildcards.name, SimulationResults(**load_settings(snakemake)), output.pdf, output.png, output.csv
    )
