"""The rehearsal's entry point, without running any job."""

import json
import shutil

import pytest

from sdeflow.errors import SdeflowError
from sdeflow.paper import rehearsal


def test_main_requires_directory():
    with pytest.raises(SdeflowError, match="DIRECTORY argument is missing"):
        rehearsal.main(["--dry-run"])


@pytest.mark.slow
def test_rehearsal_without_conda_plans_no_external_tool(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert rehearsal.main([str(tmp_path), "--dry-run"]) == 0
    output = "".join(capfd.readouterr())
    assert "fig4.pdf" in output
    assert [name for name in ("liana", "scvelo", "aligned.bam") if name in output.replace(str(tmp_path), "")] == []
    assert json.loads((tmp_path / rehearsal.CONFIG_FILE).read_text())["mirror"].startswith("http://127.0.0.1:")
