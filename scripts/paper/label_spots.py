from _job import load_settings, run_job

from sdeflow.paper.spots import load_labelled_spots

with run_job(snakemake, "Joining the spots' labels") as output:
    settings = load_settings(snakemake)
    load_labelled_spots(settings.pop("source"), **settings).write_h5ad(output.counts)
