# SLURM without GPUs. Copy this directory and set your partitions and account. docs/slurm.md describes it.
executor: slurm
software-deployment-method: [conda]
config: [device=cpu]

jobs: 50
local-cores: 2  # downloads run on the login node
retries: 2  # a retry doubles a job's memory and run time
latency-wait: 60
rerun-incomplete: true

default-resources:
  slurm_partition: cpu
  # slurm_account: your_account
