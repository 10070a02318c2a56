from pathlib import Path

from _job import run_job

from sdeflow.paper.alignment import build_index

with run_job(snakemake, "Indexing the genome with STAR") as output:
    files = Path(snakemake.params.genome), Path(snakemake.input.gtf)
    build_index(snakemake.config.get("star", "STAR"), *files, output.directory, snakemake.threads)
