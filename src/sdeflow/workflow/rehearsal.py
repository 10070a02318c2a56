"""The documented entry point `python -m sdeflow.workflow.rehearsal`, which runs `sdeflow.paper.rehearsal`."""

import runpy

if __name__ == "__main__":
    runpy.run_module("sdeflow.paper.rehearsal", run_name="__main__")
