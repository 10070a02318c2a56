"""Re-export scripts/_job.py, which is not on the `sys.path` of the scripts in this directory."""

import runpy
from pathlib import Path

_namespace = runpy.run_path(str(Path(__file__).resolve().parents[1] / "_job.py"))
load_settings, run_job = _namespace["load_settings"], _namespace["run_job"]
