# Figure 1, Figures S1 to S3, Figure 2c and their panels. docs/paper.md describes them.

from sdeflow.paper import plan as paper_plan
from sdeflow.paper import simulations

SIMULATION_FIGURES = paper_plan.get_simulation_figure_directory(plan)


rule simulation_figure:
    input:
        files=jobs.bind_input(paper_plan.plan_simulation_figure, "files"),
        stamp=jobs.bind_stamp("paper/simulation_figure.py", paper_plan.plan_simulation_figure),
    output:
        **paper_plan.get_figure_files(SIMULATION_FIGURES, "{name}"),
    log:
        f"{SIMULATION_FIGURES}/logs/{{name}}.log",
    wildcard_constraints:
        name="|".join(simulations.FIGURES),
    conda:
        plan.get_environment("core")
    threads: 1
    resources:
        mem_mb=scale_resource(2000, 2000),
        runtime=scale_resource(10, 5),
    params:
        settings=jobs.bind_settings(paper_plan.plan_simulation_figure),
    script:
        "../../../scripts/paper/simulation_figure.py"


rule simulation_table:
    input:
        files=jobs.bind_input(paper_plan.plan_simulation_table, "files"),
        stamp=jobs.bind_stamp("paper/simulation_table.py", paper_plan.plan_simulation_table),
    output:
        runs=f"{SIMULATION_FIGURES}/simulations.csv",
        means=f"{SIMULATION_FIGURES}/simulations_leaderboard.csv",
    log:
        f"{SIMULATION_FIGURES}/logs/simulations.log",
    conda:
        plan.get_environment("core")
    threads: 1
    resources:
        mem_mb=scale_resource(1000, 2000),
        runtime=scale_resource(10, 5),
    params:
        settings=jobs.bind_settings(paper_plan.plan_simulation_table),
    script:
        "../../../scripts/paper/simulation_table.py"
