"""What the Snakemake rules need besides the analysis.

These modules must import on a host that has only Snakemake installed.
"""
