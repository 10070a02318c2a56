from pathlib import Path

from _job import load_settings, run_job

from sdeflow import io
from sdeflow.comparison.results import compare_methods
from sdeflow.comparison.runner import read_status

with run_job(snakemake, "Scoring the methods") as output:
    settings = load_settings(snakemake)
    files = zip(settings.pop("titles"), snakemake.input.statuses, snakemake.input.results, strict=True)
    runs = {name: read_status(Path(status)) | {"title": title, "result": path} for (name, title), status, path in files}
    compare_methods(io.read_stored(snakemake.input.data), runs, **settings).cells.write_h5ad(output.compared)
