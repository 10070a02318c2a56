"""The settings of a comparison, and the studies that the `simulations` block generates."""

import pytest

from sdeflow.config.comparison import BUILT_IN, PEERS, ComparisonSettings, get_changed_settings
from sdeflow.config.paths import ROOT
from sdeflow.config.schema import check_config, read_config
from sdeflow.config.settings import FitSettings
from sdeflow.errors import SdeflowError
from sdeflow.paper import simulations

SHIPPED = read_config(ROOT / "config" / "config.yaml")["simulations"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"skip": ["velocito"]}, "method='velocito' is invalid. Use one of 'tree', 'paper', 'sdevelo'"),
        ({"method_options": {"paper": {"seed": 1}}}, "Use the study's 'fit' block"),
        ({"own_methods": {"Dynamo": {"command": "x {input} {output}"}}}, "the name of a built-in method"),
        ({"own_methods": {"mine": {"command": "x {input}"}}}, "must contain {input} and {output}"),
        ({"own_methods": {"mine": {"command": "x '{input} {output}"}}}, "Check its quotes"),
        ({"own_methods": {"mine": {"command": "x {script} {input} {output}"}}}, "Set 'script'"),
    ],
)
def test_invalid_setting_error_names_its_remedy(settings, message):
    with pytest.raises(SdeflowError, match=message):
        ComparisonSettings(**settings)


def test_select_methods_keeps_the_study_model_and_drops_skipped_methods():
    settings = ComparisonSettings(skip=["unitvelo", "tree"])
    assert settings.select_methods(["dynamo", "unitvelo", "velocyto", "dynamo"], "tree") == [
        "tree",
        "velocyto",
        "dynamo",
    ]


def test_changed_settings_include_only_those_the_model_uses():
    assert get_changed_settings(FitSettings("tree", seed=3, root="A", max_updates=5)) == {"root": "A"}
    assert get_changed_settings(FitSettings("paper", seed=3, max_updates=5)) == {"max_updates": 5}


def test_every_method_has_a_script_and_a_pinned_environment():
    for method in BUILT_IN.values():
        assert (ROOT / "scripts" / method.script).is_file()
        if method.environment:
            *conda_packages, pip_section = read_config(ROOT / "envs" / method.environment)["dependencies"]
            assert all("=" in package for package in conda_packages)
            assert all("==" in package for package in pip_section["pip"])


def test_shipped_simulations_run_every_method_with_default_options():
    studies = check_config({"studies": list(simulations.build_study_entries(SHIPPED))})["studies"]
    assert len({str(study["simulate"]) for study in studies}) == 3 * 3 * 3 + 1
    assert {study["simulate"]["n_genes"] for study in studies} == {100, 500, 1000}
    assert all(set(study["methods"]) == {"tree", "paper", *PEERS} for study in studies)
    assert not any("method_options" in study for study in studies)


def test_limits_restrict_a_method_to_small_runs_and_the_control():
    block = SHIPPED | {"limits": {"unitvelo": {"genes": 500, "replicates": 1}, "velovi": {"control": False}}}
    unitvelo_runs = {
        study["name"] for study in simulations.build_study_entries(block) if "unitvelo" in study["methods"]
    }
    small_runs = {f"fig1_{design}_{size}_1" for design in ("ode", "sde", "branching") for size in (100, 500)}
    assert unitvelo_runs == {*small_runs, "fig1_control"}
    assert [study["name"] for study in simulations.build_study_entries(block) if "velovi" not in study["methods"]] == [
        "fig1_control"
    ]
    with pytest.raises(SdeflowError, match="names 'univelo'"):
        list(simulations.build_study_entries(SHIPPED | {"limits": {"univelo": {"genes": 100}}}))


def test_panel_requires_only_the_runs_it_shows():
    block = SHIPPED | {"genes": [500, 100]}
    assert [run.directory for run, _ in simulations.list_required_runs("fig1e", block)] == [
        "fig1_ode_100_1",
        "fig1_sde_100_1",
    ]
    assert len(simulations.list_required_runs("fig1f", block)) == 2 * 2 * 3
