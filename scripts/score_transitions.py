from _job import load_settings, run_job

from sdeflow import evaluation, io, pp

with run_job(snakemake, "Scoring the known transitions") as output:
    adata, settings = io.read_stored(snakemake.input.data), load_settings(snakemake)
    embedding = pp.ensure_embedding(adata, settings["embedding"])
    io.write_table(
        evaluation.transition_scores(adata, settings["clusters"], settings["transitions"], embedding), output.scores
    )
