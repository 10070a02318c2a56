"""The command outside the checkout, installed from a wheel, from a git URL and by `make install`."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from sdeflow.config.paths import ROOT

pytestmark = pytest.mark.installs
UV = [sys.executable, "-m", "uv"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def build_wheel(directory):
    subprocess.run([*UV, "build", "--python", sys.executable, "--out-dir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


def get_git_url(directory):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def assert_command_runs_bundled_workflow(executable, prefix, directory):
    for arguments in (["init", "project"], ["run", "--demo", "--out", "demo"]):
        subprocess.run([executable, *arguments], cwd=directory, env=ENVIRONMENT, check=True)
    assert "Fate A" in (directory / "demo" / "report.html").read_text()
    assert (directory / "project" / "samples.csv").exists()
    log = (directory / "demo" / ".sdeflow" / "snakemake.log").read_text()
    assert str(next(prefix.glob("lib/*/site-packages/sdeflow/bundle"))) in log
    assert str(ROOT / "workflow") not in log


@pytest.mark.parametrize("get_requirement", [build_wheel, get_git_url])
def test_installed_package_runs_the_demo(get_requirement, tmp_path):
    prefix = tmp_path / "environment"
    venv.create(prefix)
    subprocess.run([*UV, "pip", "install", "--python", prefix, "--no-deps", get_requirement(tmp_path)], check=True)
    # The dependencies come from this environment. Its editable install is a .pth file, which is not followed.
    packages = Path(sysconfig.get_path("purelib", vars={"base": prefix}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert_command_runs_bundled_workflow(prefix / "bin" / "sdeflow", prefix, tmp_path)


def test_make_install_provides_the_command(tmp_path):
    directories = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    subprocess.run(["make", "install"], cwd=ROOT, env=ENVIRONMENT | directories, check=True)
    assert_command_runs_bundled_workflow(tmp_path / "bin" / "sdeflow", tmp_path / "tools" / "sdeflow", tmp_path)
