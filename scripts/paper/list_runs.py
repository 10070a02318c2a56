from _job import load_settings, run_job

from sdeflow.paper.archives import get_run_report
from sdeflow.workflow.fetching import fetch_files

project = snakemake.wildcards.project
with run_job(snakemake, f"Asking ENA for the runs of {project}") as output:
    fetch_files([get_run_report(load_settings(snakemake)["store"], project)], output.receipt)
