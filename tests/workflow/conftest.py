import json
import os
import shutil
import subprocess
import sys

import pytest

from sdeflow.config.paths import ROOT


class Checkout:
    """A copy of the workflow and its library, in a directory whose name contains a space."""

    def __init__(self, parent):
        self.root = parent / "my checkout"
        for name in ("config", "envs", "scripts", "src", "workflow"):
            shutil.copytree(ROOT / name, self.root / name)
        shutil.copy(ROOT / "Snakefile", self.root)
        self.python = sys.executable
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def build_command(self, *arguments, **config):
        if config:
            (self.root / "mine.yaml").write_text(json.dumps(config))
            arguments += ("--configfile", "mine.yaml")
        return [self.python, "-m", "snakemake", *arguments, "--cores", "2"]

    def run_snakemake(self, *arguments, status=0, **config):
        """Assert the exit status, and return stdout and stderr. Keyword arguments are the config."""
        command = self.build_command(*arguments, **config)
        process = subprocess.run(command, cwd=self.root, env=self.environment, capture_output=True, text=True)
        assert process.returncode == status, process.stdout + process.stderr
        return process.stdout + process.stderr


@pytest.fixture(scope="module")
def shared_checkout(tmp_path_factory):
    return Checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)
