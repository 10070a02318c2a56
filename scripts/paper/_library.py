"""Run scripts/_library.py, which is not on the `sys.path` of the scripts in this directory."""

import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).resolve().parents[1] / "_library.py"))
