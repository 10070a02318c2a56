"""Running the velocyto adapter. Snakemake's interpreter calls this while velocyto's environment is active."""

import shutil
import subprocess
import sys
from pathlib import Path

from sdeflow.config.paths import SCRIPTS
from sdeflow.errors import SdeflowError
from sdeflow.inputs.files import decompress_text

ADAPTER = SCRIPTS / "tools" / "run_velocyto.py"


def count_reads(bam: Path, gtf: Path, barcodes: Path | None, loom: Path, thread_count: int) -> None:
    """Write `loom` with the `python` on the PATH. The directory of `loom` is used as scratch space."""
    error_file = loom.with_name("error.txt")
    options = {"bam": bam, "gtf": decompress_text(gtf, loom.with_name("genes.gtf")), "loom": loom}
    if barcodes:
        options["barcodes"] = decompress_text(barcodes, loom.with_name("barcodes.tsv"))
    command = [shutil.which("python") or sys.executable, str(ADAPTER), f"--threads={thread_count}"]
    command += [f"--{name}={path}" for name, path in (options | {"error-file": error_file}).items()]
    process = subprocess.run(command)
    if error_file.exists():
        raise SdeflowError(error_file.read_text(encoding="utf-8"))
    process.check_returncode()
