"""The tool must work with the paper's package, rules and scripts deleted."""

import shutil
import subprocess
import sys

from sdeflow import simulate


def test_demo_and_command_run_without_the_paper(checkout, tmp_path):
    for directory in ("src/sdeflow/paper", "workflow/rules/paper", "scripts/paper"):
        shutil.rmtree(checkout.root / directory)
    checkout.run_snakemake("demo")
    assert "Fate A" in (checkout.root / "results" / "demo" / "report.html").read_text()

    simulate.branching(n_cells=300, n_genes=60, seed=0).write_h5ad(tmp_path / "cells.h5ad")
    command = [sys.executable, "-m", "sdeflow", "run", tmp_path / "cells.h5ad", "--embedding", "pca"]
    # With src/ as the working directory, `-m` imports the copy.
    subprocess.run([*command, "--out", tmp_path / "out"], cwd=checkout.root / "src", check=True)
    assert (tmp_path / "out" / "report.html").exists()
    assert str(checkout.root / "workflow") in (tmp_path / "out" / ".sdeflow" / "snakemake.log").read_text()
