"""`fleet` against real Slurm daemons, on the loopback interface of a network namespace of their own."""

import contextlib
import ctypes
import json
import os
import pathlib
import subprocess
import tempfile
import time

import pytest
from report_support import TINY, save

CLONE_NEWNET = 0x40000000
# n1 and n2 are healthy, and so is n3, which is not in the default partition. n9 has no daemon.
NODE_PROGRAM = """#!/bin/sh
echo "$SLURM_JOB_GPUS$SLURM_STEP_GPUS" >"$HOME/gpus-$SLURMD_NODENAME"
case $SLURMD_NODENAME in
  n4) exec {doctor} "$@" --inject histogram-fold ;;
  n5) exec sleep 600 ;;
  n6) exit 0 ;;
  n7) {doctor} "$@" | head -c 2000; exit 0 ;;
esac
echo "a prolog's greeting"
exec {doctor} "$@"
"""
CONFIGURATION = """ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
AuthInfo=socket={0}/munge.sock
StateSaveLocation={0}/state
SlurmctldPidFile={0}/slurmctld.pid
SlurmdSpoolDir={0}/spool-%n
SlurmdPidFile={0}/slurmd-%n.pid
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=n[1-9] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17009] Gres=gpu:2
PartitionName=main Nodes=n[1-2],n[4-9] Default=YES
PartitionName=other Nodes=n3
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def cluster():
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0, "a network namespace needs root"
    subprocess.run("ip link set lo up && ip address add 127.0.0.2/8 dev lo", shell=True, check=True)
    with contextlib.ExitStack() as stack:
        # Short, since it holds sockets.
        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        stack.enter_context(
            running(
                "/usr/sbin/munged",
                "-F",
                "--force",
                *(f"--{name}={folder}/munge.{end}" for name, end in files.items()),
            )
        )
        wait_for((folder / "munge.sock").exists)
        stack.enter_context(running("/usr/sbin/slurmctld", "-D"))
        for node in range(1, 9):
            stack.enter_context(running("/usr/sbin/slurmd", "-D", "-N", f"n{node}"))
        wait_for(lambda: slurm("sinfo", "-Nho", "%T").count("idle") == 8)
        yield
        slurm("scancel", "--user=root")
        wait_for(lambda: not slurm("squeue", "-h"))


@pytest.fixture
def fleet(cluster, doctor):
    wait_for(lambda: not slurm("squeue", "-h"))
    doctor.variables["SLURM_CONF"] = os.environ["SLURM_CONF"]
    program = doctor.home / "on-a-node"
    program.write_text(NODE_PROGRAM.format(doctor=doctor.program))
    program.chmod(0o755)

    def run(*arguments, expect, check=TINY):
        matrix = json.loads(doctor("fleet", *check, *arguments, "--json", "-", expect=expect).stdout)
        return {host["name"]: host for host in matrix["hosts"]}, matrix["groups"]

    return run


def test_every_kind_of_silence_is_unverified(doctor, fleet):
    with running("srun", "--nodelist=n8", "--gres=gpu:1", "sleep", "600"):
        wait_for(lambda: slurm("squeue", "-ho", "%T") == ["RUNNING"])
        hosts, groups = fleet(
            "--program", "./on-a-node", "--deadline", "20s", "--wait", 5, "--reports", "nodes", expect=3
        )
        wait_for(lambda: slurm("squeue", "-ho", "%N") == ["n8"])
    assert [(group["verdict"], group["hosts"]) for group in groups] == [
        ("unverified", ["n5", "n6", "n7", "n8", "n9"]),
        ("safe", ["n1", "n2", "n3"]),
        ("degraded", ["n4"]),
    ]
    assert groups[2]["odd"]["beside"] == 1
    causes = {
        "n5": "within 20 s",
        "n6": "exit 0",
        "n7": "not valid JSON",
        "n8": "was allocated",
        "n9": "was unk",
    }
    for node, cause in causes.items():
        assert cause in hosts[node]["reason"]
    assert (doctor.home / "gpus-n3").read_text() == "0,1\n"
    assert not (doctor.home / "gpus-n8").exists()
    for node in hosts:
        doctor.validate(json.loads((doctor.home / f"nodes/{node}.json").read_text()))
    again = json.loads(doctor("matrix", "nodes", "--json", "-").stdout)
    assert [len(group["hosts"]) for group in again["groups"]] == [5, 3, 1]


def test_each_node_checks_the_layer_of_a_serve_command(doctor, fleet):
    serve = ("--", "vllm", "serve", "mixtral-8x7b", "-tp", 2)
    out = doctor("fleet", *TINY[:4], "--partition", "other", "--json", "-", *serve, expect=3).stdout
    (host,) = json.loads(out)["hosts"]
    assert [(result["engine"], result["model"], result["tp"]) for result in host["served"]] == [
        ("vllm", "mixtral-8x7b", 2)
    ]


def test_nodes_are_chosen_and_gated(doctor, fleet):
    hosts, _ = fleet("--partition", "other", "--reports", "nodes", "--fail-fast", expect=0)
    assert list(hosts) == ["n3"]
    hosts, _ = fleet(
        "--nodes", "n[1,4],n1,typo", "--program", "./on-a-node", "--baseline", "nodes/n3.json", expect=1
    )
    assert list(hosts) == ["n1", "n4", "typo"]
    accepted = save(doctor, "accepted", [{"match": "moe_align/*", "reason": "r", "until": "2999-01-01"}])
    fleet(
        "--nodes",
        "n4",
        "--program",
        "./on-a-node",
        "--baseline",
        "nodes/n3.json",
        "--accept",
        accepted,
        expect=0,
    )
    assert "moe_align/tuned now fails" in hosts["n4"]["reason"]
    assert "no such node" in hosts["typo"]["reason"]
    for clash in ("--baseline", "--json"):
        assert (
            "nodes/n3.json" in doctor("fleet", "--reports", "nodes", clash, "nodes/n3.json", expect=2).stderr
        )
    assert "no node" in doctor("fleet", "--partition", "typo", expect=2).stderr
    assert "--nodes" in doctor("fleet", "--nodes", "n[1", expect=2).stderr


def test_a_job_that_sees_no_gpu_is_not_safe(fleet):
    hosts, _ = fleet("--nodes", "n1", check=TINY[2:], expect=3)
    assert "saw no GPU" in hosts["n1"]["reason"]


def test_ending_fleet_frees_the_nodes(doctor, fleet):
    with doctor.start("fleet", "--nodes", "n5", "--program", "./on-a-node") as process:
        wait_for((doctor.home / "gpus-n5").exists)
        process.kill()
    wait_for(lambda: not slurm("squeue", "-h"))


def test_a_report_may_have_text_around_it_and_must_be_a_check(doctor, fleet):
    program = doctor.home / "wrapper"
    for edit, verdict, expect in (
        ("", "safe", 0),
        ('s/^{/{"from_record": true,/; /^  "from_record"/d', "unverified", 3),
    ):
        program.write_text(f"#!/bin/sh\necho before\n{doctor.program} \"$@\" | sed '{edit}'\necho after\n")
        program.chmod(0o755)
        hosts, _ = fleet("--nodes", "n1", "--program", "./wrapper", expect=expect)
        assert hosts["n1"]["verdict"] == verdict
