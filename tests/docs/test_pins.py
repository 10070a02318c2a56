"""The Python version and the library versions are the same in every file that states them."""

import re
import tomllib

import pytest
import yaml

from sdeflow.config.paths import ROOT

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def parse_pins(requirements):
    return dict(re.findall(r"^([\w-]+)==(\S+)", requirements, re.MULTILINE))


def test_package_requires_the_pinned_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"].startswith(f">={PYTHON_VERSION},")


@pytest.mark.parametrize(("name", "capped"), [("core", set()), ("torch", set()), ("analyses", {"scipy"})])
def test_environment_matches_lock_file(name, capped):
    dependencies = yaml.safe_load((ROOT / "envs" / f"{name}.yaml").read_text())["dependencies"]
    assert f"python={PYTHON_VERSION}" in dependencies
    pins, locked = parse_pins("\n".join(dependencies[-1]["pip"])), parse_pins((ROOT / "constraints.txt").read_text())
    assert len(pins) == len(dependencies[-1]["pip"])
    assert {package for package, version in pins.items() if version != locked[package]} == capped


def test_lock_file_has_no_urls():
    assert "://" not in (ROOT / "constraints.txt").read_text()
