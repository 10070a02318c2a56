"""Run one method's command and record its status. A failure is recorded as a result, and never stops the workflow."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sdeflow.inputs.files import hash_file

OK, FAILED, TIMED_OUT = "ok", "failed", "timed out"
LOG_TAIL_BYTES = 20_000
MAX_REASON_LENGTH = 300
_CONTROL_SEQUENCES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f]")


def hash_files(*paths: Path) -> str:
    """Return one short digest of the contents of `paths`."""
    return hashlib.sha256(bytes.fromhex("".join(map(hash_file, paths)))).hexdigest()[:16]


def read_status(path: Path) -> dict[str, Any]:
    """Return the status record of a run, or an empty dict if `path` does not exist."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def has_failed(status: Mapping[str, Any]) -> bool:
    return status.get("status", OK) != OK


def is_cache_valid(status: Mapping[str, Any], input_digest: str, conditions: Any, retry_failed: bool) -> bool:
    """Return whether the recorded run had `input_digest`, and either succeeded or failed under equal `conditions`."""
    if status.get("work") != input_digest:
        return False
    return not has_failed(status) or (status["conditions"] == conditions and not retry_failed)


def run_method(
    command: Sequence[str],
    placeholders: Mapping[str, str],
    result_path: Path,
    log_path: Path,
    timeout_minutes: float,
    settings: Any,
) -> dict[str, Any]:
    """Run `command` in a temporary directory, and return its status record.

    The file `{output}` is moved to `result_path`, which is left empty on failure. `placeholders` holds the values of
    the command's other `{name}` fields. `settings` is passed as JSON in $SDEFLOW_SETTINGS.
    """
    environment = os.environ | {"SDEFLOW_SETTINGS": json.dumps(settings), "PYTHONUNBUFFERED": "1", "MPLBACKEND": "agg"}
    with tempfile.TemporaryDirectory(dir=result_path.parent, prefix=".partial.") as directory:
        output_path, start_time = Path(directory).resolve() / "result.h5ad", time.monotonic()
        values = {**placeholders, "output": str(output_path)}
        argv = [re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), argument) for argument in command]
        exit_code, usage = _run_process(argv, Path(directory), environment, log_path, 60 * timeout_minutes)
        record: dict[str, Any] = {**usage, "seconds": time.monotonic() - start_time, "log": _read_log_tail(log_path)}
        if exit_code == 0 and output_path.is_file():
            output_path.replace(result_path)
            return {"status": OK, "reason": "", **record}
    result_path.write_bytes(b"")
    if exit_code == -signal.SIGKILL and record["seconds"] >= 60 * timeout_minutes:
        return {"status": TIMED_OUT, "reason": f"It exceeded time_limit_minutes={timeout_minutes:g}.", **record}
    return {"status": FAILED, "reason": _describe_failure(exit_code, record["log"]), **record}


def _run_process(
    argv: list[str], directory: Path, environment: Mapping[str, str], log_path: Path, timeout_seconds: float
) -> tuple[int, dict[str, float]]:
    """Return the exit code, and the CPU time and peak memory."""
    with log_path.open("wb") as log:
        try:
            # A new process group, so that one signal also reaches the method's workers.
            process = subprocess.Popen(
                argv, cwd=directory, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        except OSError as error:
            log.write(f"{error}\n".encode())
            return 1, {}

    def kill_process_group() -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(timeout_seconds, kill_process_group)
    timer.start()
    try:
        _, wait_status, usage = os.wait4(process.pid, 0)
    finally:
        timer.cancel()
        kill_process_group()
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return process.returncode, {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": peak_mb}


def _read_log_tail(log_path: Path) -> str:
    with log_path.open("rb") as stream:
        stream.seek(max(0, log_path.stat().st_size - LOG_TAIL_BYTES))
        return _CONTROL_SEQUENCES.sub("", stream.read().decode(errors="replace").replace("\r", "\n"))


def _describe_failure(exit_code: int, log_tail: str) -> str:
    if exit_code == 0:
        return "It exited with status 0 without writing {output}."
    if exit_code == -signal.SIGKILL:
        return "It was killed by SIGKILL, probably because it ran out of memory."
    if exit_code < 0:
        return f"It crashed ({signal.strsignal(-exit_code)})."
    last_line = (log_tail.strip().splitlines() or [f"It exited with status {exit_code}."])[-1][:MAX_REASON_LENGTH]
    if last_line.startswith("ModuleNotFoundError"):
        return f"{last_line}. Install it, or run Snakemake with --use-conda."
    return last_line
