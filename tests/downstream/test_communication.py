"""Ligand–receptor scores. The tests marked `installs` run LIANA in its conda environment."""

import shlex
import venv

import numpy as np
import pytest

from sdeflow import downstream
from sdeflow.downstream.communication import ENVIRONMENT_PATH
from sdeflow.errors import SdeflowError
from sdeflow.report.analyses import write_analysis

IS_EARLY = np.arange(100) < 50


@pytest.fixture
def adata(create_cells):
    """Sst is high in the early cells and its receptor in the late ones. Mdk and its receptor are constant."""
    return create_cells({"Sst": np.where(IS_EARLY, 4, 1), "Sstr3": np.where(IS_EARLY, 1, 3), "Mdk": 1, "Ncl": 1})


def score_pairs(adata, python, species="mouse", **options):
    return downstream.score_ligand_receptor_pairs(
        adata, clusters="clusters", species=species, python=python, n_permutations=100, **options
    )


@pytest.mark.installs
@pytest.mark.parametrize(("sender", "receiver"), [("early", "late"), ("007", "NA, β")])
def test_planted_pair_ranks_first(adata, liana_python, tmp_path, sender, receiver):
    adata.obs["clusters"] = np.where(IS_EARLY, sender, receiver)
    adata.obs.loc["0", "clusters"] = None
    result = score_pairs(adata, liana_python)
    pairs, totals = result.tables["pairs"], result.tables["senders"].set_index(["sender", "receiver"])
    # The strength is the mean of the ligand's 4 and the receptor's 3.
    assert pairs.iloc[0].tolist() == [sender, receiver, "Sst", "Sstr3", pytest.approx(3.5), 0]
    assert pairs.query("ligand == 'Mdk'")["p_value"].min() > 0.05
    assert totals.loc[(receiver, sender), "n_pairs"] == 0
    write_analysis("liana", result, adata, None, tmp_path / "out")
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == {"dots", "senders", "along_time"}


@pytest.mark.installs
def test_wrong_species_matches_no_pair(adata, liana_python):
    assert "human ligand" in score_pairs(adata, liana_python, "human").summary


@pytest.mark.installs
@pytest.mark.parametrize(("ligand_level", "expected"), [(0.0, "No ligand"), (1.0, "0 of 4")])
def test_summary_reports_absence_of_pairs(create_cells, liana_python, tmp_path, ligand_level, expected):
    adata = create_cells({"Sst": np.full(100, ligand_level), "Sstr3": 1})
    result = score_pairs(adata, liana_python)
    assert result.summary.startswith(expected)
    assert write_analysis("liana", result, adata, None, tmp_path / "out").blocks[0].text == result.summary


def test_missing_python_error_gives_install_command(adata):
    with pytest.raises(SdeflowError, match="`python` is required") as error:
        score_pairs(adata, None)
    assert f"conda env create --prefix liana-env --file {shlex.quote(str(ENVIRONMENT_PATH))}" in str(error.value)
    assert ENVIRONMENT_PATH.is_file()


def test_unusable_python_error_gives_install_command(adata, tmp_path):
    with pytest.raises(SdeflowError, match=r"Cannot run python=.*conda env create"):
        score_pairs(adata, tmp_path / "missing")
    venv.create(tmp_path / "empty", symlinks=True)
    with pytest.raises(SdeflowError, match=r"No module named 'liana'\n.*conda env create"):
        score_pairs(adata, tmp_path / "empty" / "bin" / "python")


def test_invalid_arguments_raise_before_liana_starts(adata):
    with pytest.raises(SdeflowError, match="names 'middle'"):
        score_pairs(adata, "unused", senders=["middle"])
    with pytest.raises(SdeflowError, match="species='rat'"):
        score_pairs(adata, "unused", "rat")
