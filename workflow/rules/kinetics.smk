# Rates of transcription, splicing and degradation, for a study with a `kinetics` block.


rule estimate_kinetics:
    input:
        data=f"{STUDY}/preprocessed.h5ad",
        stamp=jobs.bind_stamp("estimate_kinetics.py", job_specs.plan_kinetics),
    output:
        rates=f"{STUDY}/kinetics/rates.h5ad",
        result=f"{STUDY}/fits/dynamics.h5ad",
    log:
        f"{STUDY}/logs/estimate_kinetics.log",
    conda:
        plan.get_environment("core")
    threads: scale_threads()
    resources:
        mem_mb=scale_resource(1500, 1500),
        runtime=scale_resource(15, 30),
    params:
        settings=jobs.bind_settings(job_specs.plan_kinetics),
    script:
        "../../scripts/estimate_kinetics.py"


rule describe_kinetics:
    input:
        data=f"{STUDY}/preprocessed.h5ad",
        rates=f"{STUDY}/kinetics/rates.h5ad",
        stamp=jobs.bind_stamp("describe_kinetics.py"),
    output:
        table=report(f"{STUDY}/kinetics/rates.csv", category="{study}", labels={"result": "kinetic rates"}),
        fits=report(f"{STUDY}/kinetics/fits.png", category="{study}", labels={"result": "kinetic fits"}),
        half_lives=report(f"{STUDY}/kinetics/half_lives.png", category="{study}", labels={"result": "half-lives"}),
        section=f"{STUDY}/kinetics/section.json",
    log:
        f"{STUDY}/logs/describe_kinetics.log",
    conda:
        plan.get_environment("core")
    threads: 1
    resources:
        mem_mb=scale_resource(1000, 500),
        runtime=scale_resource(10, 5),
    script:
        "../../scripts/describe_kinetics.py"
