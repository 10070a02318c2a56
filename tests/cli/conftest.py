import pytest

from sdeflow import simulate
from sdeflow.cli import main


@pytest.fixture(scope="session")
def counts(tmp_path_factory):
    """Simulated counts, with a path and a label that a shell or Snakemake could interpret as code."""
    adata = simulate.branching(n_cells=400, n_genes=60, seed=0)
    adata.obs["clusters"] = adata.obs["clusters"].cat.rename_categories({"Progenitor": "$(touch ran) {x}"})
    path = tmp_path_factory.mktemp("données {a} b") / "my {cells}; 'é'.h5ad"
    adata.write_h5ad(path)
    return path


@pytest.fixture
def run_sdeflow(capfd):
    """Run the command in this process. Return its stdout, or its stderr if `fails`."""

    def run_command(*arguments, fails=False):
        status = main([str(argument) for argument in arguments])
        stdout, stderr = capfd.readouterr()
        assert status == int(fails), stdout + stderr
        assert stderr.count("Error: ") == int(fails)
        assert "Traceback" not in stdout + stderr
        return stderr if fails else stdout

    return run_command
