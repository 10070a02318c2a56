PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --python $(BIN)/python --constraint constraints.txt
# A file of tests at a time on each of two cores. Idle threads must not spin on the other one.
PYTEST := GOMP_SPINCOUNT=1000 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: demo install rehearsal test test-slow test-installs test-peers test-slurm lint lock

demo: .venv/.runs
	$(BIN)/python -m snakemake --cores all --rerun-incomplete demo
	@echo "Open results/demo/report.html"

# The `sdeflow` command alone, in ~/.local/bin.
install: $(UV)
	$(UV) tool install --python "$$(cat .python-version)" --constraints constraints.txt --reinstall-package sdeflow .

# The whole paper on simulated data. Only conda needs a network, for velocyto, scVelo and LIANA.
rehearsal: .venv/.tests
	$(BIN)/python -m sdeflow.workflow.rehearsal results/rehearsal

test: .venv/.tests
	$(PYTEST)

# Real data, large inputs and the rehearsal of the paper.
test-slow: .venv/.tests
	$(PYTEST) -m slow

# The wheel, a git URL and the conda environments. Needs a network, git and conda.
test-installs: .venv/.tests
	$(PYTEST) -m installs

# Every comparison method, each in its own conda environment. Needs a network, conda and 12 GB of disk.
test-peers: .venv/.tests
	$(BIN)/python -m pytest -m peers

# The demo on a one-node SLURM that this starts. Needs root, conda, and a machine without a SLURM config.
# The plugin is kept apart, because it slows every start of Snakemake.
test-slurm: .venv/.tests
	$(INSTALL) --quiet --no-deps --target .venv/slurm \
		snakemake-executor-plugin-slurm snakemake-executor-plugin-slurm-jobstep
	PYTHONPATH="$(CURDIR)/.venv/slurm" SDEFLOW_TEST_SLURM=1 $(BIN)/python -m pytest tests/slurm/test_cluster.py

# Every CUDA test and benchmark. Needs a GPU, and conda unless AUTHORS_PYTHON names an interpreter with sdevelo 0.2.12.
.PHONY: test-gpu
test-gpu: .venv/.tests
	$(BIN)/python -c 'from sdeflow.model.devices import resolve_device; resolve_device("cuda")'
	$(BIN)/python -m pytest tests/gpu tests/model/test_paper_equations.py
	$(BIN)/python benchmarks/gpu_accuracy.py
	$(BIN)/python benchmarks/gpu_crossover.py
	$(if $(AUTHORS_PYTHON),,conda env update --quiet --prefix .venv/sdevelo --file envs/peers/sdevelo.yaml)
	$(BIN)/python benchmarks/gpu_speed.py $(or $(AUTHORS_PYTHON),.venv/sdevelo/bin/python)

lint: .venv/.tests
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m snakefmt --check Snakefile workflow
	$(BIN)/python -m snakemake --lint

# Any Python 3 can install uv. It runs outside the clone, where pyenv would follow .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv

# uv finds the interpreter that .python-version names, or downloads it.
.venv/.created: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	touch $@

# Each marker is written last, so an interrupted installation is repeated.
.venv/.runs: pyproject.toml constraints.txt .venv/.created | $(UV)
	$(INSTALL) --editable .
	touch $@

.venv/.tests: pyproject.toml constraints.txt .venv/.created | $(UV)
	$(INSTALL) --editable '.[test,lint]'
	touch $@ .venv/.runs

# Pins new dependencies and keeps the other versions. `make lock UPGRADE=--upgrade` takes the latest of each.
lock: $(UV)
	$(UV) pip compile --quiet --universal --all-extras --no-annotate $(UPGRADE) \
		--custom-compile-command 'make lock' --output-file constraints.txt pyproject.toml
