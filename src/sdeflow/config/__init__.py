"""Settings and their schema. These modules import on a host that has only Snakemake."""
