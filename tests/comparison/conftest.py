import subprocess
import sys

import pytest
import yaml

from sdeflow.config.paths import ROOT


@pytest.fixture
def snakemake(tmp_path):
    """A function that runs the workflow in `tmp_path`, with its keywords as the config, and returns the output."""

    def run_snakemake(*arguments, status=0, **config):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        command = [sys.executable, "-m", "snakemake", *arguments, "--configfile", "config.yaml", "--cores", "2"]
        process = subprocess.run([*command, "-s", ROOT / "Snakefile"], cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == status, process.stdout + process.stderr
        return process.stdout + process.stderr

    return run_snakemake
