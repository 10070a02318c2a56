from pathlib import Path

from _job import run_job

from sdeflow.paper.alignment import filter_annotation

with run_job(snakemake, "Filtering the gene annotation") as output:
    filter_annotation(Path(snakemake.params.gtf), output.gtf)
