"""Efficiencies, stragglers and totals by function, against sums taken from the raw files."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from shoalkit import analyze_profile, report
from shoalkit.budget import Budget
from shoalkit.io.options import ReadOptions
from shoalkit.profiles.balance import balance
from shoalkit.profiles.readers import read_profile
from shoalkit.profiles.readers.model import Bottleneck
from shoalkit.profiles.summary import ProfileSummary


def figures(given, metric=None):
    return balance(read_profile(given, metric, ReadOptions(), None, Budget()))[1]


def caliper_times(path):
    raw = json.loads(path.read_text())
    for _, rank, time, node in raw["data"]:
        yield rank, "(outside any region)" if node is None else raw["nodes"][node]["label"], time


def tau_times(path):
    for file in path.glob("profile.*"):
        for name, time in re.findall(r'\n"(.*)" \S+ \S+ (\S+) \S+ \S+ GROUP', file.read_text()):
            if "=>" not in name and not name.startswith("["):
                yield int(file.name.split(".")[1]), name.split("(")[0].strip(), float(time)


def cube_times(path):
    from pycubexr import CubexParser

    with CubexParser(path) as cube:
        stored = cube.get_metric_values(cube.get_metric_by_name("time"))
        for node in cube.all_cnodes():
            for rank, time in enumerate(stored.cnode_values(node, True)):
                yield rank, cube.get_region(node).name, time


@pytest.mark.parametrize(
    ("name", "times"),
    [
        *((f"caliper/lulesh-p{n}.json", caliper_times) for n in (8, 27, 64, 216, 512)),
        *((f"tau/{n}", tau_times) for n in ("cpi-p4", "graph-alltoall-p40", "graph-isend-p16")),
        *((f"cube/{n}.cubex", cube_times) for n in ("blast-p64", "kripke-p8", "cpi")),
    ],
)
def test_real_profiles_match_an_independent_sum(shared_data, name, times):
    rows = pd.DataFrame(times(path := shared_data / "profiles" / name), columns=["r", "f", "t"])
    table = rows.pivot_table("t", "r", "f", "sum", fill_value=0)
    run, mpi = table.sum(axis=1).max(), table.filter(regex="^MPI_")
    useful = table.sum(axis=1) - mpi.sum(axis=1)
    found = figures(path)
    expected = {
        "load_balance": useful.mean() / useful.max(),
        "communication_efficiency": useful.max() / run,
        "parallel_efficiency": useful.mean() / run,
        "saving_time": (useful.max() - useful.mean()) / (1e6 if times is tau_times else 1),
        "slowest": useful.idxmax(),
    }
    assert {key: found["balance"][key] for key in expected} == pytest.approx(expected, 1e-6)
    assert found["stragglers"] == useful.nlargest(found["n_stragglers"]).index.tolist()
    assert bool(found["stragglers"]) == (useful.max() - useful.mean() >= 0.02 * run)
    totals = {entry["function"]: entry["severity"] for entry in found["functions"]}
    assert totals[mpi.mean().idxmax()] == pytest.approx(100 * mpi.mean().max() / run)


def synchronized(work):
    """Every rank waits at a reduction for the slowest."""
    total = work.sum(axis=1)
    return work.assign(MPI_Allreduce=total.max() - total + 3)


NOISES = {
    "heavy-tailed": lambda rng, shape: 1 + 0.003 * rng.standard_t(3, shape),
    "skewed": lambda rng, shape: 1 + 0.01 * rng.lognormal(0, 0.5, shape),
    "shared by a node": lambda rng, shape: rng.uniform(1, 1.03, (shape[0] // 16, 1)).repeat(16, 0),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("seed", range(3))
def test_planted_slow_ranks_and_a_gradient(noise, seed):
    means = pd.Series({"solve": 60, "assemble": 20, "halo": 2, "write": 3})
    work = pd.DataFrame([means] * 256) * NOISES[noise](np.random.default_rng(seed), (256, 4))
    assert figures(synchronized(work))["balance"]["load_balance"] > 0.9

    slow = work.copy()
    slow.loc[[200, 7], "halo"] += [30, 15]
    found = figures(synchronized(slow))
    assert found["stragglers"][:2] == [200, 7] and found["n_stragglers"] <= 3
    assert found["causes"][0]["function"] == "halo"  # whose mean is far below the threshold

    work["assemble"] *= np.linspace(2, 1, 256)
    found = figures(synchronized(work))
    assert found["stragglers"][0] < 40 and max(found["stragglers"]) < 80
    assert found["causes"][0]["function"] == "assemble"
    assert found["balance"]["saving"] == pytest.approx(100 * 10 / 108, abs=2.5)


def write_tau(folder, threads):
    for name, timers in threads.items():
        rows = "".join(f'"{timer}" 1 0 {time} {time} 0\n' for timer, time in timers.items())
        (folder / f"profile.{name}").write_text(f"{len(timers)} templated_functions\n{rows}")
    return folder


def test_a_rank_of_several_threads_waits_while_its_mpi_thread_does(tmp_path):
    threads = {"0.0.0": {"f": 50, "MPI_Wait()": 50}, "0.0.1": {"g": 45, "idle": 55}}
    found = figures(write_tau(tmp_path, threads | {"1.0.0": {"f": 90, "MPI_Wait()": 10}}))
    assert found["stragglers"] == [1] and found["balance"]["load_balance"] == pytest.approx(7 / 9)
    counts = figures(tmp_path, "calls")
    assert "balance" not in counts and counts["functions"][0]["function"] == "f"


def test_no_efficiency_is_made_up(tmp_path):
    without_mpi = figures(write_tau(tmp_path, {"0.0.0": {"f": 50}, "1.0.0": {"f": 90}}))
    assert without_mpi["stragglers"] == [1] and "load_balance" not in without_mpi["balance"]
    part_of_the_time = pd.DataFrame({"MPI_Wait": [40, 2, 3], "io": [5, 6, 5]})
    assert figures(part_of_the_time) == figures(np.eye(3)) == {"stragglers": []}


def test_which_names_are_communication():
    calls = ["MPI_Put", "PMPI_Wait", "mpi_allreduce_", "MPI_SENDRECV", "MPI Collective Sync"]
    assert all(Bottleneck(name).communicates for name in [*calls, "shmem_put", "ncclSend"])
    assert not any(Bottleneck(n).communicates for n in ("mpi_solver", "MPI_MAIN", "compile", "mpi"))


def test_the_terminal_and_the_report_name_the_straggler():
    work = pd.DataFrame({"<b>solve": [60.0] * 8}, index=range(10, 18))
    work.loc[15] = 97
    result = analyze_profile(synchronized(work))
    assert result["stragglers"].values.tolist() == [15]
    np.testing.assert_allclose(result["computing"] + result["waiting"], 100)
    text = " ".join(ProfileSummary.from_json(result.attrs["summary"]).lines())
    for shown in (text, page := report(result).html):
        assert "Straggler: rank 15." in shown and "would save 32.4%" in shown
    assert 'id="balance"' in page and 'id="functions"' in page and "<b>solve" not in page
