"""Running other velocity methods on a study, and scoring all methods with the same metrics.

This file imports nothing, because a host that holds only Snakemake imports `runner`.
"""
