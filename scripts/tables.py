from _job import load_settings, run_job

from sdeflow import io, tl

with run_job(snakemake, "Writing tables") as output:
    adata = io.read_stored(snakemake.input.data)
    io.write_table(tl.gene_table(adata), output.genes)
    io.write_table(tl.cell_table(adata, **load_settings(snakemake)), output.cells)
