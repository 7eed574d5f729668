import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import dask
import pytest

from shoalkit import InputError
from shoalkit.cluster_configs.jobqueue import job_class
from shoalkit.cluster_configs.runs import exported_environment
from shoalkit.cluster_configs.script import lifetime
from shoalkit.cluster_configs.settings import load_site
from shoalkit.cluster_configs.start import resolve
from shoalkit.cluster_configs.supervisor import back_off
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.cluster_tools import job_script


def site(text, kind="slurm"):
    Path("site.yaml").write_text(f"jobqueue:\n  {kind}:\n    " + text.replace("\n", "\n    "))
    return "site.yaml"


def script(cluster, **options):
    return job_script(ClusterOptions(cluster, **options))


def test_options_beat_the_site_file_which_beats_the_dask_configuration():
    own = {"queue": "mine", "account": "me", "cores": 2, "project": None}
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in own.items()}):
        found = load_site(site("account: ours\ncores: 4"), cores=6)
    assert [found[key] for key in ("queue", "account", "cores", "jobs")] == ["mine", "ours", 6, 2]


@pytest.mark.parametrize("kind", ["slurm", "pbs", "torque", "local", "allocation"])
def test_a_copy_of_a_shipped_file_is_a_site_file(kind):
    text = files("shoalkit.cluster_configs").joinpath(f"{kind}.yaml").read_text()
    Path("copy.yaml").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert load_site("copy.yaml") == load_site(kind)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("qeueu: a", "site.yaml: unknown key 'qeueu'.*did you mean 'queue'"),
        ("resource-spec: a", "unknown key 'resource-spec' for a slurm"),
        ("memory: 4000", "memory: .*'4000' has no unit"),
        ("memory: 1MB", "too little"),
        ("cores: 0", "cores: 0 is not a whole number"),
        ("cores: 6\nprocesses: 4", "6 cores cannot be split"),
        ("walltime: 1e999s", "walltime: '1e999s'"),
        ("memory: 1e999GB", "not a memory size"),
        ("walltime: soon", "walltime: 'soon'"),
        ('queue: "a\\nrm x"', "queue: .* not one line"),
        ("name: a b", "name: 'a b'"),
        ("scheduler-options: {protocol: tcp}", "unknown key 'protocol'"),
        ("cores: [", "not valid YAML"),
    ],
)
def test_a_bad_setting_is_named(text, message):
    with pytest.raises(InputError, match=message):
        resolve(site(text))


def test_a_bad_cluster_is_named():
    with pytest.raises(InputError, match="'slrum' is not one of local, slurm"):
        resolve("slrum")
    with pytest.raises(InputError, match="unknown key 'queue' for a local"):
        resolve("local", queue="a")
    with pytest.raises(InputError, match="only inside a SLURM or PBS job"):
        resolve("allocation")
    with pytest.raises(InputError, match="--log-dir needs --cluster"):
        ClusterOptions(log_dir="a").open()


@pytest.mark.parametrize(
    ("kind", "written", "seconds"),
    [
        ("slurm", "12:00:00", 43200),
        ("slurm", "30", 1800),
        ("pbs", "30", 30),
        ("slurm", "30:15", 1815),
        ("slurm", "1-12", 129600),
        ("pbs", "2h", 7200),
    ],
)
def test_walltime_is_read_as_the_batch_system_would(kind, written, seconds):
    assert load_site(site(f"walltime: {written}", kind))["walltime"] == seconds


@pytest.mark.parametrize("walltime", [10, 60, 1800, 86400])
def test_workers_retire_before_the_walltime(walltime):
    seconds, stagger = lifetime(walltime)
    assert walltime / 2 <= seconds - stagger <= seconds + stagger < walltime


def test_back_off_doubles_up_to_a_limit():
    assert [back_off(losses) for losses in (0, 1, 2, 3, 5000)] == [0, 1, 3, 7, 300]


@pytest.mark.parametrize(
    ("kind", "threads", "memory", "processes"),
    [
        ("local", 3, "8GB", 3),
        ("local", 4, "1.5GB", 2),
        ("slurm", 4, "8GB", 1),
        ("pbs", 48, "1TB", 6),
    ],
)
def test_cores_are_split_among_processes(kind, threads, memory, processes):
    assert resolve(kind, threads=threads, memory=memory)["processes"] == processes


@pytest.mark.parametrize(
    ("kind", "prefix", "expected"),
    [
        ("slurm", "#SBATCH", ["-p q", "-A 0123", "--cpus-per-task=4", "--mem=16G", "-t 02:00:00"]),
        (
            "pbs",
            "#PBS",
            ["-q q", "-A 0123", "-l select=1:ncpus=4:mem=16gb", "-l walltime=02:00:00"],
        ),
        ("torque", "#PBS", ["-q q", "-l nodes=1:ppn=4,mem=16gb", "-j oe"]),
    ],
)
def test_directives(kind, prefix, expected):
    options = {"queue": "q", "cores": 4, "memory": "16G", "walltime": "2h"}
    lines = script(site("account: 0123", kind), **options, prologue=["module load x"]).splitlines()
    assert {f"{prefix} {directive}" for directive in expected} <= set(lines)
    last_directive = max(i for i, line in enumerate(lines) if line.startswith(prefix))
    assert all(not line or line.startswith("#") for line in lines[:last_directive])
    assert last_directive < lines.index("module load x") < len(lines) - 1


def test_other_dask_settings_reach_the_workers():
    path = Path(site("cores: 1"))
    path.write_text(path.read_text() + "\ndistributed: {worker: {memory: {target: 0.5}}}")
    assert "export DASK_DISTRIBUTED__WORKER__MEMORY__TARGET=0.5\n" in script(str(path))
    path.write_text(path.read_text().replace("target", "targte"))
    with pytest.raises(InputError, match=r"'targte' for distributed\.worker\.memory"):
        script(str(path))


def test_paths_stay_text(tmp_path):
    odd = tmp_path / 'it\'s "a" $(touch ran) `touch ran`; b'
    odd.mkdir()
    (python := odd / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    python.chmod(0o700)
    with dask.config.set(
        {"jobqueue.slurm.python": str(python), "jobqueue.slurm.shared-temp-directory": str(odd)}
    ):
        text = script("slurm", scratch=f"$HOME/{odd.name}")
    words = subprocess.check_output(["bash", "-c", text], text=True).splitlines()
    assert words[words.index("--local-directory") + 1] == str(odd)
    assert Path(words[words.index("--tls-key") + 1]).parents[1] == odd
    assert not Path("ran").exists()


@pytest.mark.parametrize("main_thread", [True, False])
def test_loading_dask_jobqueue_leaves_ctrl_c_alone(monkeypatch, main_thread):
    for name in [name for name in sys.modules if name.startswith("dask_jobqueue")]:
        monkeypatch.delitem(sys.modules, name)
    before = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(1) as pool:
        [loaded] = (map if main_thread else pool.map)(job_class.__wrapped__, ["slurm.SLURMJob"])
    assert loaded.submit_command == "sbatch"
    assert signal.getsignal(signal.SIGINT) is before


def test_the_exported_environment_restores_text_and_functions(monkeypatch):
    for name, value in {"ODD": "it's\n$(touch ran)", "PBS_JOBID": "7", "not a name": "x"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("BASH_FUNC_module%%", '() { echo "loads $1"\n}')
    Path("environment.sh").write_text(exported_environment())
    code = '. ./environment.sh; echo "$ODD$PBS_JOBID"; bash -c "module x"'
    said = subprocess.check_output([shutil.which("bash"), "-c", code], env={}, text=True)
    assert said == "it's\n$(touch ran)\nloads x\n"


def test_writing_a_script_leaves_the_dask_configuration_alone():
    before = dask.config.merge(dask.config.config)
    script("slurm")
    assert dask.config.config == before


def test_workers_preload_the_tls_repair_and_the_user_s_own_modules():
    with dask.config.set({"distributed.worker.preload": ["theirs"]}):
        words = script("slurm").split()
    repair, own = (words[i + 1] for i, word in enumerate(words) if word == "--preload")
    assert (Path(repair).name, own) == ("shoalkit_tls.py", "theirs")
    assert words[words.index("--preload-nanny") + 1] == repair
