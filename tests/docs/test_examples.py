"""Run the commands and Python snippets of the README and the manual, taken from the pages themselves."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from sdeflow import simulate
from sdeflow.config.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "config" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
INLINE_COMMAND = re.compile(r"`((?:sdeflow|make|python benchmarks/)[^`]*)`")
# These install packages, or need a cluster or another tool's environment. The `installs` and `peers` tests and
# `make test-slurm` cover them.
EXTERNAL_COMMAND = re.compile(r"\bpip\b|\buv\b|^conda |-m venv|^source |dynamo/bin/|--profile|workflow\.rehearsal")
EXTERNAL_SNIPPET = re.compile(r"veloproj|^# In \w+'s environment|device=\"cuda\"", re.MULTILINE)
CONDA_OPTION = re.compile(r" (--use-conda|--sdm conda)\b")


def name_page(page):
    return str(page.relative_to(ROOT))


def read_blocks(page, *languages):
    return [(language, code) for language, code in CODE_BLOCK.findall(page.read_text()) if language in languages]


def prepare_command(line):
    """Return the command to run for a line of a page, or None. Those that would download are only planned."""
    command = re.sub(r"(^|\s+)#.*", "", line)
    if not command or EXTERNAL_COMMAND.search(command):
        return None
    if command.startswith("make "):
        # .ci/run executes the targets themselves.
        return f"{command} --dry-run"
    if command.startswith("snakemake "):
        builds_paper = not re.search(r"\bdemo\b|--configfile", command)
        if builds_paper or CONDA_OPTION.search(command):
            return f"{CONDA_OPTION.sub('', command)} --dry-run"
    return command


def run_command(command, directory):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "MPLBACKEND": "agg"}
    process = subprocess.run(command, shell=True, cwd=directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, f"{command}\n{process.stdout[-3000:]}{process.stderr[-3000:]}"


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """Simulated counts under the file names that the pages use."""
    directory = tmp_path_factory.mktemp("examples")
    adata = simulate.branching(n_cells=600, n_genes=150, seed=0)
    adata.obs["cell_type"] = adata.obs["clusters"]
    adata.obs["day"] = np.digitize(adata.obs["true_t"], adata.obs["true_t"].quantile([0.25, 0.5, 0.75]))
    adata.obsm["X_umap"] = np.column_stack([adata.obs["true_t"], adata.obs["clusters"].cat.codes])
    adata.obsm["X_umap"] += np.random.default_rng(0).normal(0, 0.1, (adata.n_obs, 2))
    adata.write_h5ad(directory / "cells.h5ad")
    (directory / "data").mkdir()
    adata.write_h5ad(directory / "data" / "pancreas.h5ad")
    adata.write_h5ad(directory / "pancreas.h5ad")
    with h5py.File(directory / "counts.loom", "w") as loom:
        loom["matrix"] = loom["layers/spliced"] = adata.layers["spliced"].toarray().T
        loom["layers/unspliced"] = adata.layers["unspliced"].toarray().T
        loom["col_attrs/CellID"] = adata.obs_names.to_numpy("S")
        loom["row_attrs/Gene"] = adata.var_names.to_numpy("S")
    adata.obs["clusters"].rename("celltype").to_csv(directory / "seurat.csv")
    (directory / "mine.yaml").write_text("studies: [{name: pancreas, counts: data/pancreas.h5ad, clusters: clusters}]")
    return directory


@pytest.fixture
def clone(example_files, tmp_path):
    """A clone that also holds the example files. The source is linked, to share its compiled kernels."""
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True)
    for name in ("config", "envs", "workflow"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("benchmarks", "scripts", "src", "Makefile", "Snakefile", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).symlink_to(ROOT / name)
    shutil.copy(ROOT / ".python-version", tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=name_page)
def test_every_code_block_has_a_known_language(page):
    # A block in another language would escape the tests below.
    assert {language for language, _ in CODE_BLOCK.findall(page.read_text())} <= {
        *("sh", "python", "yaml", "csv", "r", "text")
    }


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if read_blocks(page, "sh", "python")], ids=name_page)
def test_code_blocks_run(page, clone):
    for _, code in read_blocks(page, "sh"):
        for command in filter(None, map(prepare_command, code.replace("\\\n", " ").splitlines())):
            run_command(command, clone)
    snippets = [code for _, code in read_blocks(page, "python") if not EXTERNAL_SNIPPET.search(code)]
    (clone / "snippets.py").write_text("\n".join(snippets))
    run_command("python snippets.py", clone)


@pytest.mark.slow
def test_inline_commands_exist_with_their_options(clone):
    """Commands inside sentences hold placeholders or take hours, so each is checked against its program's help."""
    options_by_program = {}
    for page in PAGES:
        for command in INLINE_COMMAND.findall(CODE_BLOCK.sub("", page.read_text())):
            words = shlex.split(command)
            if len(words) > 1 and words[0] in ("sdeflow", "make", "python"):
                options = options_by_program.setdefault(" ".join(words[:2]), set())
                options.update(word for word in words[2:] if word.startswith("--"))
    assert "sdeflow run" in options_by_program
    for program, options in options_by_program.items():
        run_command(f"{program} {'--dry-run' if program.startswith('make') else '--help'} > usage.txt", clone)
        assert [option for option in options if option not in (clone / "usage.txt").read_text()] == [], program


@pytest.mark.parametrize("page", PAGES, ids=name_page)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
