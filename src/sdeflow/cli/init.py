"""`sdeflow init`."""

import shlex
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from string import Template

from sdeflow.config.settings import FitSettings, PreprocessSettings
from sdeflow.errors import SdeflowError
from sdeflow.messages import format_names


def main(arguments: Namespace) -> None:
    templates = sorted((Path(__file__).parent / "templates").iterdir())
    targets = [arguments.directory / template.name for template in templates]
    if existing := [target for target in targets if target.exists() or target.is_symlink()]:
        raise SdeflowError(f"This would overwrite {format_names(existing)}. Choose another directory.")
    settings = asdict(PreprocessSettings()) | asdict(FitSettings())
    defaults = {name: str(value).lower() for name, value in settings.items()}
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for template, target in zip(templates, targets, strict=True):
        target.write_text(Template(template.read_text()).substitute(defaults))
    config, results = (shlex.quote(str(arguments.directory / name)) for name in ("config.yaml", "results"))
    print(f"Wrote {format_names(targets)}. List your samples in the sheet, then:")
    print(f"  sdeflow check {config}\n  sdeflow run {config} --out {results}")
