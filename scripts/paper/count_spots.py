"""Snakemake's interpreter runs this through `shell:`, because velocyto's Python cannot import sdeflow."""

import json
import sys
from pathlib import Path

import _library  # noqa: F401

from sdeflow.paper.alignment import read_spot_barcodes
from sdeflow.workflow.counting import count_reads
from sdeflow.workflow.jobs import stage_outputs

settings, (loom, log, thread_count) = json.loads(sys.argv[1]), sys.argv[2:]
with stage_outputs({"loom": loom}, Path(log), "Counting the reads with velocyto", settings["study"]) as output:
    barcodes = output.loom.with_name("spots.txt")
    barcodes.write_text("\n".join(read_spot_barcodes(Path(settings["spots"]))) + "\n")
    count_reads(Path(settings["bam"]), Path(settings["gtf"]), barcodes, output.loom, int(thread_count))
