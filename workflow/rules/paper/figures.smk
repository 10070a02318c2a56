# Figures 2 to 5, their panels, and Figures S4 to S15. docs/paper.md maps them to the paper's.

from sdeflow.paper import plan as paper_plan
from sdeflow.paper import requirements

STUDY_FIGURES = paper_plan.get_study_figure_directory(plan)


rule paper_figure:
    input:
        files=jobs.bind_input(paper_plan.plan_study_figure, "files"),
        stamp=jobs.bind_stamp("paper/paper_figure.py", paper_plan.plan_study_figure),
    output:
        **paper_plan.get_figure_files(STUDY_FIGURES, "{name}"),
    log:
        f"{STUDY_FIGURES}/logs/{{name}}.log",
    wildcard_constraints:
        name="|".join(requirements.BY_FIGURE),
    conda:
        jobs.bind_environment(paper_plan.plan_study_figure)
    threads: 1
    resources:
        mem_mb=scale_resource(1500, 500),
        runtime=scale_resource(15, 5),
    params:
        settings=jobs.bind_settings(paper_plan.plan_study_figure),
    script:
        "../../../scripts/paper/paper_figure.py"


# A named target for every figure and panel, including those of simulations.smk.
for target_name, target_files in paper_plan.get_figure_targets(plan).items():

    rule:
        name:
            target_name
        input:
            target_files,
