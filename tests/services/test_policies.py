import numpy as np
import pytest

from benchmarks.services import bursts, demand_of, traffic
from shoalkit.services.demand import DAY, HOUR
from shoalkit.services.policies import Planner, default_deadline, sized
from shoalkit.services.servers import Servers
from shoalkit.services.summary import losses


def planner(demand, count=4):
    servers = Servers(list("abcdefgh")[:count], np.arange(count) + 2.0, np.zeros(count))
    servers = sized(servers, demand, 0.9)
    return Planner(servers, HOUR, default_deadline(demand, servers), 20, 0)


def test_the_plan_wins_on_the_later_day_which_it_never_saw():
    days = list(map(traffic(30, 7, 300)[1], range(3)))
    demand = demand_of(None, *days)
    judge = planner(demand)
    _, summary, loads = judge.judged(demand, None, 1 / 3)
    ours, _, rival = summary["replay"].values()
    assert ours["peak_load"] < rival["peak_load"] and not losses(summary["replay"])
    assert summary["placed_by"] == "groups" and summary["judged"]["on"] == "later"
    assert summary["judged"]["n_requests"] == pytest.approx(demand.counts.sum() / 3, abs=2)

    # The same figure, from a plan of the earlier requests alone and a plain histogram.
    times, codes, costs = map(np.concatenate, zip(*days, strict=True))
    later = times >= np.sort(times)[-summary["judged"]["n_requests"]]
    plan = judge.plans(demand_of(None, (times[~later], codes[~later], costs[~later])))["plan"]
    work = np.zeros((4, 72))
    hours = (times[later] // HOUR - times.min() // HOUR).astype(int)
    np.add.at(work, (plan[codes[later]], hours), costs[later])
    peak = (work / HOUR / judge.servers.speeds[:, None]).max()
    assert ours["peak_load"] == pytest.approx(peak) == loads["server_load"][0].max()


def test_with_one_rhythm_the_plan_is_least_loaded():
    demand = demand_of(None, bursts(40, 7, 200, 10, 3))
    summary = planner(demand).judged(demand, None, 1 / 3)[1]
    assert summary["placed_by"] == "least_loaded"
    assert summary["replay"]["plan"] == summary["replay"]["least_loaded"]


def test_a_plan_that_loses_a_fair_trial_is_not_given():
    """Least-loaded pairs 0 with 2, which peak together until the last day."""
    rng, parts = np.random.default_rng(0), []
    for day, mornings in enumerate([(0, 2), (0, 2), (0, 3)]):
        for service, count in enumerate([500, 450, 300, 350]):
            hours = rng.uniform(0, 12, count) + 12 * (service not in mornings)
            parts.append((day * DAY + hours * HOUR, np.full(count, service), np.ones(count)))
    demand = demand_of(None, *parts)
    servers = sized(Servers(["a", "b"], np.ones(2), np.zeros(2)), demand, 0.9)
    plan, summary, _ = Planner(servers, HOUR, 500, 20, 0).judged(demand, None, 1 / 3)
    assert losses(summary["replay"])
    assert summary["placed_by"] == "least_loaded" and plan[0] == plan[2]


@pytest.mark.parametrize(("times", "holdout"), [(np.full(50, 1e9), 0.3), (1e9 + np.arange(50), 0)])
def test_a_log_that_is_not_split_says_so(times, holdout):
    demand = demand_of(None, (times, np.arange(50) % 2, np.ones(50)))
    assert planner(demand).judged(demand, None, holdout)[1]["judged"]["on"] == "same"


def test_one_day_is_judged_on_the_last_part_of_each_hour():
    times, codes, costs = day = traffic(30, 7, 600)[1](0)
    demand = demand_of(None, day)
    summary = planner(demand).judged(demand, None, 1 / 4)[1]
    later = (times - times.min()) * 24 / demand.span % 1 >= 3 / 4
    assert (summary["judged"]["on"], summary["judged"]["n_requests"]) == (
        "interleaved",
        later.sum(),
    )
    assert summary["placed_by"] == "groups" and not losses(summary["replay"])
    earlier, played = demand.interleaved(1 / 4)
    np.testing.assert_array_equal(earlier.counts, np.bincount(codes[~later]))
    np.testing.assert_allclose(played.totals, 4 * np.bincount(codes[later], costs[later]))
