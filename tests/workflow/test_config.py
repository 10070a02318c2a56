import re
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdeflow.config.paths import ROOT
from sdeflow.config.schema import check_config, load_schemas, read_config
from sdeflow.config.settings import PreprocessSettings
from sdeflow.config.studies import read_studies, sanitize_name
from sdeflow.errors import SdeflowError
from sdeflow.inputs.sources import Source
from sdeflow.io.tables import normalize_column_name


def load_studies(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return read_studies(check_config(read_config(tmp_path / "config.yaml"), tmp_path)["studies"])


def test_schema_lists_every_source_field():
    assert load_schemas()["study.schema.yaml"]["properties"].keys() >= {field.name for field in fields(Source)}


def test_docs_name_every_config_key():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = ("config.schema.yaml", "study.schema.yaml", "PreprocessSettings", "FitSettings")
    assert [key for name in names for key in load_schemas()[name]["properties"] if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("name", ["config.yaml", "demo.yaml"])
def test_shipped_configs_are_valid(name):
    config = read_config(ROOT / "config" / name)
    assert len(read_studies(check_config(config)["studies"])) == len(config["studies"])


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("{name: a, cluster: x}", "Unknown key 'cluster' in study 'a'. Did you mean 'clusters'?"),
        ("{Name: a}", "Unknown key 'Name' in study number 1. Did you mean 'name'?"),
        ("{name: a, fit: {sed: 1}}", "Unknown key 'sed' in 'fit' of study 'a'. Did you mean 'seed'?"),
        ("{name: a, fit: {model: trees}}", "Study 'a': model='trees' is invalid. Use one of 'tree', 'paper'."),
        ("{name: a, preprocess: {n_pcs: many}}", "In 'preprocess.n_pcs' of study 'a', 'many' must be an integer"),
        ("{name: a, clusters: c, keep_clusters: [NO]}", "False must be text (put quotes around it)"),
        ("{name: a, clusters: c, keep_clusters: [1.10]}", "1.1 must be text (put quotes around it)"),
        ("{name: a, clusters: c, keep_clusters: [010]}", "010 would be read as 8"),
        ("{name: a, clusters: c, transitions: [[x, y, z]]}", "Write each transition as a pair"),
        ("{name: a, transitions: [[x, y]]}", "'transitions' needs 'clusters'"),
        ("{name: a, counts: x, counts: y}", "'counts' is set twice"),
        ("{name: a, counts: x, simulate: {kind: ode}}", "'counts' and 'simulate' both set the input"),
        ("{name: a, kinetics: {seed: x}}", "In 'kinetics.seed' of study 'a', 'x' must be an integer"),
        ("{name: a}, {name: A}", "Another study has the same name"),
        ("{name: a", "is not valid YAML"),
    ],
)
def test_invalid_config_error_names_the_key(tmp_path, study, message):
    with pytest.raises(SdeflowError, match=re.escape(message)):
        load_studies(tmp_path, f"studies: [{study}]")


def test_validation_converts_labels_resolves_paths_and_drops_nulls(tmp_path):
    text = """
    studies:
      - name: 2024
        counts: ~/cells.h5ad
        metadata: [a.csv]
        clusters: res/2
        exclude_genes: [Top2a]
        transitions: [[2, 6]]
        preprocess:
        fit: {root: 2}
    """
    study = load_studies(tmp_path, text)["2024"]
    assert (study.transitions, study.fit.root, study.preprocess) == ([("2", "6")], "2", PreprocessSettings())
    home, table = str(Path.home() / "cells.h5ad"), str(tmp_path / "a.csv")
    assert study.get_source() == Source(counts=home, metadata=[table], clusters="res/2", exclude_genes=["Top2a"])
    assert study.clusters == normalize_column_name("res/2")


@given(st.text(min_size=1), st.text(min_size=1))
def test_sanitize_name_is_safe_and_injective(first, second):
    assert re.fullmatch(r"\w[\w.-]{0,106}", sanitize_name(first))
    assert (sanitize_name(first) == sanitize_name(second)) == (first == second)


def test_sanitize_name_keeps_safe_names_and_hashes_paths():
    assert sanitize_name("pancréas-3.5_b") == "pancréas-3.5_b"
    assert re.fullmatch(r"etc_rm_[0-9a-f]{6}", sanitize_name("../etc/$(rm)"))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("samples: sheet.csv", "sample"),
        ("samples: sheet.csv, batch: donor", "donor"),
        ("samples: sheet.csv, batch: false", None),
        ("counts: cells.h5ad", None),
    ],
)
def test_samples_of_a_sheet_are_batches_by_default(tmp_path, entry, expected):
    assert load_studies(tmp_path, f"studies: [{{name: a, {entry}}}]")["a"].batch == expected


def test_sampling_time_applies_only_to_the_tree_model(tmp_path):
    study = load_studies(tmp_path, "studies: [{name: a, counts: cells.h5ad, fit: {time: day/stage}}]")["a"]
    assert (study.get_fit_settings("tree").time, study.get_fit_settings("paper").time) == ("day_stage", None)
