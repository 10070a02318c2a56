"""Saving and loading fitted models, as plain arrays."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar
from zipfile import BadZipFile

import numpy as np

from sdeflow.errors import SdeflowError

FORMAT_VERSION = 1
_CLASSES = {"paper": "PaperModel", "tree": "TreeModel"}


class Stored:
    """A dataclass of arrays that can be saved."""

    kind: ClassVar[str]

    def to_arrays(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "kind": self.kind, **vars(self)}

    def save(self, path: str | Path) -> None:
        """Write the model to an .npz file, which `sdeflow.model.load` reads."""
        with Path(path).open("wb") as stream:
            np.savez(stream, **self.to_arrays())


def check_lineage(lineage: int, n_lineages: int) -> None:
    if not 0 <= lineage < n_lineages:
        raise SdeflowError(f"lineage={lineage} is out of range. This model has lineages 0 to {n_lineages - 1}.")


def deserialize_model(arrays: Mapping[str, Any]) -> Any:
    """Rebuild a model from the output of its `to_arrays`."""
    fields = dict(arrays)
    version, kind = int(fields.pop("format_version")), str(fields.pop("kind"))
    if version > FORMAT_VERSION:
        raise SdeflowError(f"This model has format {version}, from a newer sdeflow. Upgrade sdeflow to open it.")
    if kind == "tree" and "ends" not in fields:  # in files without it, every leaf ends a lineage
        fields["ends"] = np.setdiff1d(np.arange(len(fields["parent"])), fields["parent"])
    return getattr(import_module("sdeflow.model"), _CLASSES[kind])(**fields)


def load(path: str | Path) -> Any:
    """Read a model that `save` wrote. No code in the file is run."""
    try:
        with np.load(path, allow_pickle=False) as stored:
            return deserialize_model(stored)
    except SdeflowError:
        raise
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError):
        raise SdeflowError(f"'{path}' is not a complete sdeflow model. Use a file that `model.save` wrote.") from None
