from _job import load_settings, run_job

from sdeflow.paper.figures.studies import write_figure

with run_job(snakemake, f"Drawing {snakemake.wildcards.name}") as output:
    write_figure(snakemake.wildcards.name, output.pdf, output.png, output.csv, **load_settings(snakemake))
