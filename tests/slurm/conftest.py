"""A real SLURM of one node, in a network namespace that has only loopback. Its GPU is a dummy."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

# Snakemake's job-step plugin drops SLURM_CONF, so the files must be where SLURM looks by default.
CONFIG_DIRECTORY = Path("/etc/slurm")
OTHER_CONFIG_DIRECTORIES = [
    Path("/etc/slurm-llnl"),
    Path("/run/slurm/conf"),
    Path("/usr/local/etc"),
    Path("/opt/slurm/etc"),
]
MARKER = "# Written by sdeflow's tests, and removed after them."
FILES = {
    "slurm.conf": """
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.sock
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MinJobAge=3600
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 Sockets=1 CoresPerSocket=4 RealMemory=16000 Gres=gpu:1
PartitionName=cpu Nodes=localhost Default=YES State=UP
PartitionName=gpu Nodes=localhost State=UP
""",
    "gres.conf": "\nName=gpu File=/dev/null\n",
    "cgroup.conf": "\nCgroupPlugin=cgroup/v1\n",
}


def find_cluster_indicators(directories, environment):
    """Return the config files that these tests did not write, and the variables that point to a real SLURM."""
    present = [
        path for directory in directories for name in FILES if (path := directory / name).exists() or path.is_symlink()
    ]
    foreign = [path for path in present if path.is_symlink() or not path.read_bytes().startswith(MARKER.encode())]
    return [*map(str, foreign), *sorted(environment.keys() & {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID"})]


@pytest.fixture
def cluster_detector():
    return find_cluster_indicators, MARKER


def wait_until(condition, description):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"{description} did not start"
        time.sleep(0.2)


@pytest.fixture(scope="module")
def slurm():
    """A function that runs a command in the cluster's network namespace."""
    if os.environ.get("SDEFLOW_TEST_SLURM") != "1":
        pytest.skip("starts a SLURM, so only `make test-slurm` runs it")
    if indicators := find_cluster_indicators([CONFIG_DIRECTORY, *OTHER_CONFIG_DIRECTORIES], os.environ):
        pytest.fail(
            f"This machine already has a SLURM ({', '.join(indicators)}). Use one that has none.", pytrace=False
        )
    tools = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "conda")
    if os.geteuid() or not all(map(shutil.which, tools)):
        pytest.fail(f"This needs root, and {', '.join(tools)} on the PATH.", pytrace=False)

    with ExitStack() as stack:
        # A config that outlived a killed test would make SLURM's commands wait for a dead controller.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        # The length of a Unix socket's path is limited.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        directory.chmod(0o755)

        def start_process(*command):
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
            stack.callback(process.terminate)
            return process

        network = Path(f"/proc/{start_process('unshare', '--net', 'sleep', 'infinity').pid}/ns/net")
        wait_until(lambda: network.readlink() != Path("/proc/self/ns/net").readlink(), "The network namespace")
        nsenter = ["nsenter", f"--net={network}"]

        def run_command(*command, **options):
            return subprocess.run([*nsenter, *command], capture_output=True, text=True, **options)

        run_command("ip", "link", "set", "lo", "up", check=True)
        # Name look-ups give no IPv4 address on a machine that has only 127.0.0.1.
        run_command("ip", "address", "add", "127.0.0.2/8", "dev", "lo", check=True)
        for name, text in FILES.items():
            stack.callback((CONFIG_DIRECTORY / name).unlink, missing_ok=True)
            (CONFIG_DIRECTORY / name).write_text(MARKER + text.format(directory=directory))
        (directory / "key").touch(0o600)
        (directory / "key").write_bytes(os.urandom(128))
        file_options = [f"--{name}-file={directory / name}" for name in ("key", "pid", "seed")]
        start_process(*nsenter, "munged", "--foreground", "--force", f"--socket={directory}/munge.sock", *file_options)
        wait_until((directory / "munge.sock").exists, "munged")
        start_process(*nsenter, "slurmctld", "-D")
        start_process(*nsenter, "slurmd", "-D", "-N", "localhost")
        wait_until(lambda: "idle\n" in run_command("sinfo", "--noheader", "--format=%t").stdout, "The node")
        stack.callback(run_command, "scancel", "--user=root")
        yield run_command
