# The files under `downloads` in the config. docs/downloads.md describes mirrors, checksums and local copies.


# Downloads have priority, so that a run without a network fails early.
rule download:
    input:
        stamp=jobs.bind_receipt_stamp(plan.get_receipt_path("{download}"), job_specs.plan_download),
    output:
        receipt=plan.get_receipt_path("{download}"),
    log:
        f"{RESOURCE_LOGS}/{{download}}.log",
    wildcard_constraints:
        download=r"\w+",
    priority: 2
    localrule: True
    conda:
        plan.get_environment("core")
    threads: 1
    params:
        settings=jobs.bind_settings(job_specs.plan_download),
    script:
        "../../scripts/download.py"
