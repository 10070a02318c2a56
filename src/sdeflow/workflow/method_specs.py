"""The inputs and settings of a comparison's jobs. The wildcard `part` is all cells, or those outside one fold."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sdeflow.config.comparison import ALL_CELLS, FOLDS, MODELS, Method, get_changed_settings
from sdeflow.config.paths import ROOT, SCRIPTS
from sdeflow.config.studies import Study
from sdeflow.workflow.import_graph import find_source_files
from sdeflow.workflow.job_specs import JobSpec, plan_fit, plan_transition_scores
from sdeflow.workflow.plan import Plan


def get_comparison_path(plan: Plan, study: Study, part: str = ALL_CELLS) -> str:
    return plan.get_path(study, f"comparison/{part}/compared.h5ad")


def get_fold_paths(plan: Plan, study: Study) -> dict[str, str]:
    folds = FOLDS if study.config.get("cross_validate") else ()
    return {fold: get_comparison_path(plan, study, fold) for fold in folds}


def get_preprocessed_path(plan: Plan, study: Study, part: str) -> str:
    return plan.get_path(study, "preprocessed.h5ad" if part == ALL_CELLS else f"comparison/{part}/preprocessed.h5ad")


def get_method_gpu_count(plan: Plan, study: Study, part: str, method: str) -> int:
    return plan.gpu_count if plan.comparison.methods[method].gpu else 0


def get_method_conditions(plan: Plan, study: Study, part: str, method: str) -> dict[str, Any]:
    """Return the settings whose change makes a failed method run again."""
    uses_conda = plan.uses_conda and _get_method_environment(plan, study, method) is not None
    return {"minutes": plan.comparison.time_limit_minutes, "conda": uses_conda}


def plan_fold(plan: Plan, study: Study, part: str) -> JobSpec:
    return JobSpec({"fold_index": FOLDS.index(part), "batch": study.batch, **asdict(study.preprocess)})


def plan_method(plan: Plan, study: Study, part: str, method: str) -> JobSpec:
    entry, environment = plan.comparison.methods[method], _get_method_environment(plan, study, method)
    script = _resolve_method_file(entry, "scripts", entry.script)
    if method in MODELS:
        data, fit_settings = get_preprocessed_path(plan, study, part), plan_fit(plan, study, method).settings
        settings: dict[str, Any] = {"fit_job": fit_settings, "options": get_changed_settings(fit_settings["fit"])}
        code = find_source_files(Path(str(script)))
    else:
        data = plan.get_path(study, f"comparison/{part}/input.h5ad")
        study_options = study.config.get("method_options", {}).get(method, {})
        options = {**plan.comparison.method_options.get(method, {}), **study_options}
        settings = {"method": method, "options": options, "seed": study.fit.seed, "command": entry.command}
        code = tuple(Path(path) for path in (environment, script) if path)
        if not entry.command:
            code += (SCRIPTS / "peers" / "_adapter.py",)
        if method == "monocle":
            code += (SCRIPTS / "peers" / "monocle.R",)
    conditions = get_method_conditions(plan, study, part, method)
    python = "python" if conditions["conda"] else plan.python
    wrapper_settings = {
        "study": study.directory,
        "title": entry.title,
        "command": shlex.split(entry.command) if entry.command else [python, "{script}", "{input}", "{output}"],
        "script": script,
        "gpu": get_method_gpu_count(plan, study, part, method),
        "conditions": conditions,
        "retry_failed": plan.comparison.retry_failed,
    }
    return JobSpec(settings, wrapper_settings, {"data": data}, code=code, environment=environment)


def plan_method_scores(plan: Plan, study: Study, part: str) -> JobSpec:
    names = plan.comparison.select_methods(study.config.get("methods", ()), study.fit.model)
    titles = [(name, plan.comparison.methods[name].title) for name in names]
    prefixes = [plan.get_path(study, f"comparison/{part}/{name}") for name in names]
    return JobSpec(
        {**plan_transition_scores(plan, study).settings, "true_time": study.config.get("true_time"), "titles": titles},
        inputs={
            "results": [f"{prefix}.result.h5ad" for prefix in prefixes],
            "statuses": [f"{prefix}.json" for prefix in prefixes],
        },
    )


def plan_leaderboard(plan: Plan, study: Study) -> JobSpec:
    folds = list(get_fold_paths(plan, study).values())
    return JobSpec({"clusters": study.clusters, "fold_count": len(folds)}, inputs={"folds": folds})


def _get_method_environment(plan: Plan, study: Study, method: str) -> str | None:
    if method in MODELS:
        return plan_fit(plan, study, method).environment
    entry = plan.comparison.methods[method]
    return _resolve_method_file(entry, "envs", entry.environment)


def _resolve_method_file(method: Method, directory: str, name: str | None) -> str | None:
    """A built-in method's files are in the workflow's `directory`. A user's method has paths from the config."""
    if name is None:
        return None
    return str(Path(name).resolve() if method.command else ROOT / directory / name)
