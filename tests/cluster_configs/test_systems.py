"""Each batch system against replies as its commands give them; no command is really run."""

import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest

from shoalkit import ClusterError
from shoalkit.cluster_configs.layout import with_layout, within_nodes
from shoalkit.cluster_configs.runs import Run, clean
from shoalkit.cluster_configs.script import job_script
from shoalkit.cluster_configs.settings import load_site
from shoalkit.cluster_configs.start import resolve
from shoalkit.cluster_configs.supervisor import JobSupervisor
from shoalkit.cluster_configs.systems import base
from shoalkit.cluster_configs.systems.pbs import Pbs
from shoalkit.cluster_configs.systems.slurm import Slurm

GIB = 2**30


class Commands:
    """Gives each command's replies in turn, and then repeats the last."""

    def __init__(self):
        self.replies, self.calls = {}, []

    def __call__(self, command, env=None, **_):
        self.calls.append((command, env))
        replies = self.replies.get(command[0], [""])
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        reply = reply(command) if callable(reply) else reply
        return subprocess.CompletedProcess(
            command, *((0, reply, "") if isinstance(reply, str) else reply)
        )

    def to(self, name):
        return [command for command, _ in self.calls if command[0] == name]


@pytest.fixture(autouse=True)
def commands(monkeypatch):
    monkeypatch.setattr(base.subprocess, "run", fake := Commands())
    monkeypatch.setattr(base.time, "sleep", lambda seconds: None)
    return fake


def qstat(number, state="R", name="run", more=""):
    return f"Job Id: {number}.server\n    Job_Name = {name}\n    job_state = {state}\n{more}\n"


def test_filters_in_the_environment_do_not_reach_squeue_or_scancel(commands, monkeypatch):
    for name in ("SQUEUE_PARTITION", "SCANCEL_STATE", "SLURM_CLUSTERS", "SLURM_CONF"):
        monkeypatch.setenv(name, "other")
    commands.replies["squeue"] = ["7|RUNNING|None\n8|COMPLETED|None\n", ""]
    assert Slurm("run").cancel_and_wait(["7", "8"]) == ["7"]
    for _, env in commands.calls:
        assert [name for name in env if name.startswith(("SQ", "SCANCEL", "SLURM"))] == [
            "SLURM_CONF"
        ]


def test_sbatch_variables_beat_the_defaults_but_not_an_option(commands, monkeypatch):
    for name, value in {
        "ACCOUNT": "env",
        "PARTITION": "env",
        "TIMELIMIT": "5",
        "WAIT": "1",
    }.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    assert [resolve("slurm")[key] for key in ("account", "queue", "walltime")] == [
        "env",
        "env",
        300,
    ]
    site = resolve("slurm", account="a b", walltime="00:30:00", job_extra_directives=["--qos=q"])
    Path("job.sh").write_text(job_script(site, Run.plan(site), 1, "tls://a:1"))
    commands.replies["sbatch"] = ["Balance: 12 hours\n34\n"]
    assert Slurm("run").submit(Path("job.sh"), 0) == "34"
    [(command, env)] = commands.calls
    assert [command[command.index(flag) + 1] for flag in ("-A", "-t")] == ["a b", "00:30:00"]
    assert "--qos=q" in command and "SBATCH_WAIT" not in env


@pytest.mark.parametrize("limit", ["0", "UNLIMITED", "-1"])
def test_no_time_limit_in_the_environment_leaves_the_default(monkeypatch, limit):
    monkeypatch.setenv("SBATCH_TIMELIMIT", limit)
    assert resolve("slurm")["walltime"] == 1800


def test_jobs_on_every_cluster_are_cancelled(commands):
    queues = {"a": "1|RUNNING|None", "b": "1|PENDING|Priority", "c": "5|PENDING|Priority"}

    def cluster(command):
        return next(word for word in command if word.startswith("--clusters="))[-1]

    commands.replies["squeue"] = [lambda c: f"CLUSTER: {cluster(c)}\n{queues.get(cluster(c), '')}"]
    commands.replies["scancel"] = [lambda command: queues.pop(cluster(command)) and ""]
    run = Run.plan(resolve("slurm", job_extra_directives=["-M a,b,c"]))
    # The driver died before it could record the job on c.
    assert run.system().cancel_and_wait(["1;a", "1;b"]) == ["1;a", "1;b", "5;c"]
    assert not queues


NEVER = """QOSMinCpuNotSatisfied QOSMinMemory QOSNotAllowed AccountNotAllowed MaxMemPerLimit
PartitionConfig PartitionTimeLimit BadConstraints InvalidAccount InvalidQOS AssocMaxMemPerNode
QOSMaxWallDurationPerJobLimit DependencyNeverSatisfied""".split()  # noqa: SIM905
LATER = """PartitionNodeLimit PartitionDown Priority Resources QOSMaxJobsPerUserLimit
AssocGrpCpuLimit MaxCpuPerAccount AssocMaxJobsLimit Dependency JobHeldUser
ReqNodeNotAvail""".split()  # noqa: SIM905


def test_which_pending_jobs_are_given_up():
    assert [r for r in NEVER + LATER if re.search(Slurm.never_starts, f"PENDING ({r})")] == NEVER
    short = "Q ({}: Insufficient amount of resource: ncpus (R: 64 A: 0 T: {}))"
    assert re.search(Pbs.never_starts, short.format("Can Never Run", 8))
    assert not re.search(Pbs.never_starts, short.format("Can Never Run", 0))
    assert not re.search(Pbs.never_starts, short.format("Not Running", 80))


@pytest.mark.parametrize("reply", [(1, "", ""), (-9, "", "Unknown Job"), (1, "", "cannot connect")])
def test_a_failed_qstat_is_an_error_and_is_retried(commands, reply):
    commands.replies["qstat"] = [reply]
    with pytest.raises(ClusterError, match="qstat failed"):
        Pbs("run").states(["7.server"])
    commands.replies["qstat"] = [reply, qstat(7), (153, "", "qstat: Unknown Job Id 7.server")]
    assert Pbs("run").cancel_and_wait(["7.server"]) == ["7.server"]


def test_pbs_finds_jobs_by_name_and_spares_a_reused_id(commands):
    commands.replies["qselect"] = ["9.server\n"]
    wrapped = "    comment = Not Running: Insuffi\n\tcient nodes"
    commands.replies["qstat"] = [
        qstat(7, name="other") + qstat(8, "F") + qstat(9, "Q", more=wrapped)
    ]
    states = Pbs("run").states(["7.server", "8.server"])
    assert states == {"9.server": "Q (Not Running: Insufficient nodes)"}


def test_one_empty_reply_does_not_end_a_job(commands):
    commands.replies["squeue"] = ["", "7|PENDING|Priority", ""]
    assert Slurm("run").cancel_and_wait(["7"]) == ["7"]

    site = resolve("slurm", jobs=1)
    supervisor = JobSupervisor(site, Run.plan(site), Slurm("run"), [], list)
    [slot] = supervisor.slots
    slot.job, commands.replies["squeue"] = "7", ["", "7|PENDING|Priority", "", ""]
    seen = []
    for _ in range(4):
        supervisor._poll([slot])
        seen.append(slot.job)
    assert seen == ["7", "7", "7", None]


def test_a_job_that_has_lost_its_workers_is_replaced(commands):
    site = resolve("slurm", jobs=1)
    supervisor = JobSupervisor(site, Run.plan(site), Slurm("run"), [], list)
    [slot] = supervisor.slots
    slot.job, commands.replies["squeue"] = "7", ["7|RUNNING|None"]
    slot.connected = slot.last_seen = time.monotonic() - 61
    supervisor._poll([slot])
    assert slot.job is None and not slot.given_up
    assert commands.to("scancel")[0][-1] == "7"


def test_at_the_end_a_pbs_job_without_its_workers_is_forced_at_once(commands):
    site = resolve("pbs", jobs=2)
    run = Run.plan(site)
    supervisor = JobSupervisor(site, run, Pbs("run"), [], lambda: [run.worker_name(1)])
    for number, slot in enumerate(supervisor.slots, 1):
        slot.job, slot.number, slot.connected = f"{number}.server", number, 1.0
    commands.replies |= {"qselect": ["1.server\n2.server\n"], "qstat": [qstat(1) + qstat(2)]}
    supervisor.stop()
    assert commands.to("qdel") == [("qdel", "-W", "force", "2.server")]


@pytest.fixture
def dead_run():
    run = Run.plan(resolve("slurm"))
    run.started, run.jobs, run.controller = -100.0, ["7"], "alpha"
    run.record.parent.mkdir(parents=True)
    run.save()
    return run


def test_the_record_stays_while_the_queue_cannot_be_read(commands, dead_run):
    commands.replies["squeue"] = [(1, "", "Unable to contact slurm controller")]
    with pytest.raises(ClusterError, match="Unable to contact"):
        list(clean())
    assert dead_run.record.exists() and commands.to("scancel")
    commands.replies["squeue"] = ["7|RUNNING|None", ""]
    assert list(clean()) == [(dead_run.name, ["7"])]
    assert not dead_run.record.exists()


@pytest.mark.parametrize(("here", "kept"), [("alpha", False), ("beta", True)])
def test_the_record_of_another_site_stays(commands, dead_run, here, kept):
    dead_run.host = f"not-{socket.gethostname()}"
    dead_run.save()
    os.utime(dead_run.record, (0, 0))
    commands.replies["scontrol"] = [f"ClusterName             = {here}\n"]
    list(clean())
    assert dead_run.record.exists() == kept


def test_a_record_of_release_0_1_is_cleaned(dead_run):
    fields = json.loads(dead_run.record.read_text())
    del fields["clusters"], fields["controller"]
    dead_run.record.write_text(json.dumps(fields))
    assert list(clean()) == [(dead_run.name, [])]


def test_only_defaults_are_lowered_to_the_nodes(commands):
    def size(kind, **options):
        site = with_layout(within_nodes(load_site(kind, **options)))
        return site["cores"], site["memory"] / GIB

    commands.replies["sinfo"] = ["main* 2 4096\nmain* 4 8192\nbig 128 512000\nbare 4 1\n"]
    assert [size("slurm", queue=q) for q in (None, "big", "bare")] == [(4, 8), (8, 16), (4, 16)]
    assert size("slurm", cores=8) == (8, 8)
    socket = "a[{}]\n resources_available.host = a\n resources_available.ncpus = 3\n"
    socket += " resources_available.mem = 4gb\n\n"
    commands.replies["pbsnodes"] = [socket.format(0) + socket.format(1)]
    assert size("pbs") == (6, 8)


def shares():
    site = resolve("allocation")
    return [site.for_slot(slot) for slot in range(site["jobs"])]


def test_each_slurm_node_has_its_own_share(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "32(x2),4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1024")
    found = [(site["cores"], site["memory"] / GIB, site["processes"]) for site in shares()]
    assert found == [(32, 32, 4), (32, 32, 4), (4, 4, 1)]


def test_each_pbs_host_has_all_its_chunks(commands, monkeypatch):
    Path("nodes").write_text("a.site.org\na.site.org\nb.site.org\nb.site.org\n")
    for name, value in {"PBS_NODEFILE": "nodes", "PBS_JOBID": "7.server", "NCPUS": "1"}.items():
        monkeypatch.setenv(name, value)
    placed = (
        "    exec_host = a/0*16+a/1*16+b/0*4\n"
        "    exec_vnode = (a[0]:ncpus=8:mem=1048576kb+a[1]:ncpus=8:mem=1gb)+(a[2]:ncp\n"
        "\tus=16:mem=2097152kb)+(b:ncpus=4:mem=1gb:vmem=9gb)"
    )
    commands.replies["qstat"] = [qstat(7, more=placed)]
    assert [(site["cores"], site["memory"] / GIB) for site in shares()] == [(32, 4), (4, 1)]
    assert [node.launcher[2] for node in Pbs.nodes()] == ["0", "2"]

    commands.replies["qstat"] = [(1, "", "cannot connect to server")]
    monkeypatch.setenv("NCPUS", "2")
    assert [site["cores"] for site in shares()] == [4, 4]
    assert shares()[1]["worker-extra-args"] == ["--memory-limit=1.0000"]
