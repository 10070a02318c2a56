from _job import load_settings, run_job

from sdeflow import tl

with run_job(snakemake, "Estimating kinetic rates") as output:
    settings = load_settings(snakemake)["kinetics"]
    print(tl.estimate_dynamics_file(snakemake.input.data, output.rates, output.result, settings)["summary"])
