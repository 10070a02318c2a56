# Other methods beside ours, for a study that lists `methods`. docs/comparison.md describes them.

from sdeflow.config.comparison import ALL_CELLS, FOLDS

PART = f"{STUDY}/comparison/{{part}}"


wildcard_constraints:
    part="|".join([ALL_CELLS, *FOLDS]),


rule make_fold:
    input:
        data=f"{STUDY}/preprocessed.h5ad",
        stamp=jobs.bind_stamp("make_fold.py", method_specs.plan_fold),
    output:
        data=f"{PART}/preprocessed.h5ad",
    log:
        f"{STUDY}/logs/make_fold/{{part}}.log",
    wildcard_constraints:
        part="|".join(FOLDS),
    conda:
        plan.get_environment("core")
    threads: scale_threads()
    resources:
        mem_mb=scale_resource(2000, 4000),
        runtime=scale_resource(10, 20),
    params:
        settings=jobs.bind_settings(method_specs.plan_fold),
    script:
        "../../scripts/make_fold.py"


rule hand_over:
    input:
        data=jobs.bind_value(method_specs.get_preprocessed_path),
        stamp=jobs.bind_stamp("write_method_input.py"),
    output:
        data=f"{PART}/input.h5ad",
    log:
        f"{STUDY}/logs/hand_over/{{part}}.log",
    conda:
        plan.get_environment("core")
    threads: 1
    resources:
        mem_mb=scale_resource(1000, 2000),
        runtime=scale_resource(10, 5),
    script:
        "../../scripts/write_method_input.py"


# `update` keeps the outputs during a rerun, so that the wrapper can reuse them if the input is byte-identical.
rule run_method:
    input:
        data=jobs.bind_input(method_specs.plan_method, "data"),
        stamp=jobs.bind_stamp("run_method.py", method_specs.plan_method),
        retry=jobs.bind_retry_stamp(f"{PART}/{{method}}.json"),
    output:
        result=update(f"{PART}/{{method}}.result.h5ad"),
        status=update(f"{PART}/{{method}}.json"),
    log:
        f"{STUDY}/logs/methods/{{part}}/{{method}}.log",
    wildcard_constraints:
        method="|".join(plan.comparison.methods),
    conda:
        jobs.bind_environment(method_specs.plan_method)
    threads: scale_threads()
    resources:
        gpu=jobs.bind_value(method_specs.get_method_gpu_count),
        mem_mb=sizing.get_method_memory,
        runtime=round(plan.comparison.time_limit_minutes) + 10,
    params:
        conditions=jobs.bind_value(method_specs.get_method_conditions),
        command=jobs.bind_command("run_method.py", method_specs.plan_method),
    shell:
        "{params.command:q} {input.stamp:q} {input.data:q} {output.result:q} {output.status:q} {log:q} {threads}"


rule score_methods:
    input:
        data=jobs.bind_value(method_specs.get_preprocessed_path),
        results=jobs.bind_input(method_specs.plan_method_scores, "results"),
        statuses=jobs.bind_input(method_specs.plan_method_scores, "statuses"),
        stamp=jobs.bind_stamp("score_methods.py", method_specs.plan_method_scores),
    output:
        compared=f"{PART}/compared.h5ad",
    log:
        f"{STUDY}/logs/score_methods/{{part}}.log",
    conda:
        plan.get_environment("core")
    threads: scale_threads()
    resources:
        mem_mb=scale_resource(1500, 2500, sizing.get_scoring_gb),
        runtime=scale_resource(15, 10),
    params:
        settings=jobs.bind_settings(method_specs.plan_method_scores),
    script:
        "../../scripts/score_methods.py"


rule leaderboard:
    input:
        compared=jobs.bind_value(method_specs.get_comparison_path),
        folds=jobs.bind_input(method_specs.plan_leaderboard, "folds"),
        stamp=jobs.bind_stamp("leaderboard.py", method_specs.plan_leaderboard),
    output:
        leaderboard=report(f"{STUDY}/comparison/leaderboard.csv", category="{study}", labels={"result": "leaderboard"}),
        transitions=f"{STUDY}/comparison/transitions.csv",
        flows=f"{STUDY}/comparison/flows.csv",
        folds=f"{STUDY}/comparison/folds.csv",
        streamlines=f"{STUDY}/comparison/streamlines.png",
        disagreement=f"{STUDY}/comparison/disagreement.png",
        section=f"{STUDY}/comparison/section.json",
    log:
        f"{STUDY}/logs/leaderboard.log",
    conda:
        plan.get_environment("core")
    threads: 1
    resources:
        mem_mb=scale_resource(2000, 4000),
        runtime=scale_resource(10, 10),
    params:
        settings=jobs.bind_settings(method_specs.plan_leaderboard),
    script:
        "../../scripts/leaderboard.py"
