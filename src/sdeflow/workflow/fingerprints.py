"""Stamps: small files that are rewritten when a job's settings, code or user inputs change.

Snakemake does not detect an input replaced by an older file, a change in an imported module, or a changed setting once
`.snakemake/` is deleted. It does detect a newer input, so every job has a stamp among its inputs.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, is_dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from sdeflow.inputs.files import hash_file

_hash_source_file = cache(hash_file)


def update_stamp(stamp: Path, settings: Any, code: tuple[Path, ...], files: Iterable[Path]) -> None:
    """Write `stamp` unless it already records these `settings`, this content of `code`, and this state of `files`."""
    signatures = {str(path.resolve()): get_file_signature(path) for path in files}
    record = {"settings": settings, "code": _hash_code(code), "files": signatures}
    text = json.dumps(record, indent=1, sort_keys=True, default=_serialize_value)
    if not stamp.exists() or stamp.read_text() != text:
        write_atomically(stamp, text)


def get_file_signature(path: Path) -> list[int]:
    """Return the size and the mtime in nanoseconds."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}")
    temporary_path.write_text(text)
    temporary_path.replace(path)


@cache
def _hash_code(paths: tuple[Path, ...]) -> str:
    # Paths are not hashed, so that moving the checkout reruns nothing.
    return sha256("".join(sorted(map(_hash_source_file, paths))).encode()).hexdigest()[:16]


def _serialize_value(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)
