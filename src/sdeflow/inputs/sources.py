"""The input settings of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from sdeflow.errors import SdeflowError
from sdeflow.inputs.files import resolve_existing_path


@dataclass(frozen=True)
class Source:
    """The input of one study.

    `keep_cells` maps columns to the values to keep. `exclude_cells` and `exclude_genes` are lists of names, or
    the path of a list file.
    """

    counts: str | None = None
    samples: str | None = None
    gtf: str | None = None
    metadata: str | Sequence[str] = ()
    clusters: str | None = None
    batch: str | Literal[False] | None = None
    keep_clusters: Sequence[str] = ()
    keep_cells: Mapping[str, Sequence[str]] = field(default_factory=dict)
    exclude_cells: str | Sequence[str] = ()
    exclude_genes: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if (self.counts is None) == (self.samples is None):
            raise SdeflowError("A study needs either 'counts' (one input) or 'samples' (a sample sheet), and not both.")
        if self.keep_clusters and self.clusters is None:
            raise SdeflowError("'keep_clusters' needs 'clusters', the column that holds the cluster labels.")

    @classmethod
    def from_study(cls, study: Mapping[str, Any]) -> Source:
        """Build a `Source` from a study's config, ignoring its other keys."""
        return cls(**{key.name: study[key.name] for key in fields(cls) if study.get(key.name) is not None})

    @property
    def tables(self) -> list[Path]:
        """The resolved paths of the metadata tables."""
        paths = [self.metadata] if isinstance(self.metadata, str | Path) else self.metadata
        return [resolve_existing_path(path, "metadata table") for path in paths]

    @property
    def exclusion_files(self) -> list[Path]:
        """The resolved paths of the list files among `exclude_cells` and `exclude_genes`."""
        values = (self.exclude_cells, self.exclude_genes)
        return [resolve_existing_path(value, "list file") for value in values if isinstance(value, str | Path)]
