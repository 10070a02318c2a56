from _job import load_settings, run_job

from sdeflow import tl

with run_job(snakemake, f"Fitting the {snakemake.wildcards.model} model") as output:
    settings = load_settings(snakemake)
    result = tl.estimate_velocity_file(snakemake.input.data, output.result, settings.pop("fit"), **settings)
    tl.fitted_model(result).save(output.model)
