"""Snakemake's interpreter runs this through `shell:`, because velocyto's Python cannot import sdeflow."""

import json
import sys
from pathlib import Path

import _library  # noqa: F401

from sdeflow.workflow.counting import count_reads
from sdeflow.workflow.jobs import stage_outputs

settings, (loom, log, thread_count) = json.loads(sys.argv[1]), sys.argv[2:]
activity = f"Counting the reads of {settings['sample']} with velocyto"
with stage_outputs({"loom": loom}, Path(log), activity, settings["study"]) as output:
    barcodes = settings["barcodes"] and Path(settings["barcodes"])
    count_reads(Path(settings["bam"]), Path(settings["gtf"]), barcodes, output.loom, int(thread_count))
