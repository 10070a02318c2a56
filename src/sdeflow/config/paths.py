"""Locations of the package and of the workflow's files."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# The directory with workflow/, envs/, scripts/ and config/: the wheel's copy, or else the checkout.
ROOT = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]
SCRIPTS = ROOT / "scripts"
DEMO = ROOT / "config" / "demo.yaml"
