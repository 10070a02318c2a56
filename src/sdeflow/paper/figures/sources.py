"""Lazy, cached access to the result files that a figure reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import h5py
import pandas as pd
from anndata import AnnData

from sdeflow import io, keys
from sdeflow.comparison.results import Comparison
from sdeflow.downstream.analysis_result import AnalysisResult
from sdeflow.paper import requirements


@cache
def read_cached(reader: Callable[[str], Any], path: str) -> Any:
    return reader(path)


@dataclass(frozen=True)
class Sources:
    """`files` maps study and role to a path. A standalone panel draws the legends that a figure's panels share."""

    files: Mapping[str, Mapping[str, str]]
    is_standalone: bool

    def load_comparison(self, study: str, role: str = requirements.COMPARED) -> Comparison:
        return read_cached(Comparison.load, self.files[study][role])

    def load_fit(self, study: str) -> AnnData:
        return read_cached(io.read_stored, self.files[study][requirements.FIT])

    def load_analysis(self, study: str, analysis: str) -> AnalysisResult:
        return read_cached(pd.read_pickle, self.files[study][analysis])

    def find_simulated_study(self) -> str | None:
        """Return the first study, other than the negative control, whose data is simulated."""
        for study, files in self.files.items():
            with h5py.File(files.get(requirements.COMPARED) or files[requirements.FIT]) as file:
                if study != requirements.CONTROL and f"uns/{keys.RUN}/simulated" in file:
                    return study
        return None
