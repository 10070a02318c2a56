"""Monocle 2's pseudotime, through the Rscript on the PATH. It has no options, and selects the root itself."""

import shutil
import subprocess
import sys
from pathlib import Path

import _adapter as adapter
import numpy as np
from scipy.io import mmwrite

if adapter.OPTIONS:
    sys.exit(f"monocle takes no options. Remove {sorted(adapter.OPTIONS)} from method_options.")
if not shutil.which("Rscript"):
    sys.exit("Monocle needs Rscript with the monocle package. On Debian: apt install r-bioc-monocle.")
mmwrite("spliced.mtx", adapter.read_input().layers["spliced"].T)
script = Path(__file__).with_name("monocle.R")
if subprocess.run(["Rscript", script, "spliced.mtx", "pseudotime.txt", str(adapter.SEED)]).returncode:
    sys.exit("monocle.R failed. R's error message is in the log.")
adapter.write_result([], time=np.loadtxt("pseudotime.txt"))
