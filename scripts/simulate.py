from _job import load_settings, run_job

from sdeflow import simulate
from sdeflow.errors import SdeflowError

with run_job(snakemake, "Simulating counts") as output:
    options = load_settings(snakemake)
    kind = options.pop("kind")
    try:
        adata = getattr(simulate, kind)(**options)
    except TypeError as error:
        raise SdeflowError(f"In 'simulate': {error}. help(sdeflow.simulate.{kind}) lists its parameters.") from None
    adata.write_h5ad(output.counts)
