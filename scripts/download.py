from _job import load_settings, run_job

from sdeflow.workflow.fetching import fetch_files

name = snakemake.wildcards.download
with run_job(snakemake, f"Fetching and checking {name}") as output:
    fetch_files([load_settings(snakemake)["download"]], output.receipt)
