from _job import run_job

from sdeflow import pp
from sdeflow.comparison.method_io import build_method_input

with run_job(snakemake, "Writing the other methods' input") as output:
    build_method_input(pp.read_preprocessed(snakemake.input.data)).write_h5ad(output.data)
