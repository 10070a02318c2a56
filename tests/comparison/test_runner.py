"""The method runner, with real subprocesses."""

import json
import sys

import psutil
import pytest

from sdeflow.comparison import runner


@pytest.fixture
def run_code(tmp_path):
    def run_method(code, timeout_minutes=1, command=None, **placeholders):
        command = command or [sys.executable, "-c", f"import os, sys, time\n{code}", "{output}", "{input}"]
        return runner.run_method(
            command, placeholders, tmp_path / "result", tmp_path / "log", timeout_minutes, {"seed": 3}
        )

    return run_method


def test_successful_run_moves_result_and_records_usage(run_code, tmp_path):
    code = "buffer = b'x' * 400_000_000; open('temporary', 'w')\n"
    code += "open(sys.argv[1], 'w').write(os.environ['SDEFLOW_SETTINGS'])"
    status = run_code(code)
    assert status["status"] == "ok"
    assert json.loads((tmp_path / "result").read_text()) == {"seed": 3}
    # The child allocates 400 MB. Linux also counts the peak of the forking parent, so there is no tight upper bound.
    assert status["peak_mb"] > 400
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "result"]


def test_placeholder_expands_to_single_argument(run_code, tmp_path):
    path = "my {output} $(data); 'x'.h5ad"
    run_code("open(sys.argv[1], 'w').write(sys.argv[2])", input=path)
    assert (tmp_path / "result").read_text() == path


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("open(sys.argv[1], 'w').write('half'); 1 / 0", "ZeroDivisionError: division by zero"),
        ("import no_such_tool", "Install it, or run Snakemake with --use-conda."),
        ("pass", "It exited with status 0 without writing {output}."),
        ("sys.exit(3)", "It exited with status 3."),
        ("os.kill(os.getpid(), 9)", "probably because it ran out of memory."),
        (r"sys.exit('10%\r\x1b[31mNo\0 genes\x1b[0m')", "No genes"),
    ],
)
def test_failed_run_records_reason_and_empties_result(run_code, tmp_path, code, reason):
    (tmp_path / "result").write_text("a previous result")
    status = run_code(code)
    assert status["status"] == "failed"
    assert status["reason"].endswith(reason)
    assert (tmp_path / "result").read_bytes() == b""


def test_missing_executable_is_recorded_as_failure(run_code):
    status = run_code("", command=["no-such-program"])
    assert status["status"] == "failed"
    assert "no-such-program" in status["reason"]


def test_timeout_kills_process_group(run_code):
    status = run_code("", timeout_minutes=0.01, command=["sh", "-c", "sleep 100 & echo $!; wait"])
    assert (status["status"], status["reason"]) == ("timed out", "It exceeded time_limit_minutes=0.01.")
    workers = [process for process in psutil.process_iter() if process.pid == int(status["log"])]
    alive = psutil.wait_procs(workers, timeout=1)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


@pytest.mark.parametrize(
    ("status", "digest", "conditions", "retry", "expected"),
    [
        ("ok", "same", "other", True, True),
        ("ok", "other", "same", False, False),
        ("failed", "same", "same", False, True),
        ("failed", "same", "same", True, False),
        ("timed out", "same", "other", False, False),
    ],
)
def test_is_cache_valid_depends_on_digest_conditions_and_retry(status, digest, conditions, retry, expected):
    previous = {"status": status, "work": "same", "conditions": "same"}
    assert runner.is_cache_valid(previous, digest, conditions, retry) == expected
