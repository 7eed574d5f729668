import numpy as np
import pandas as pd
import pytest

from shoalkit.services.demand import Demand
from shoalkit.services.logs import requests
from shoalkit.services.planning import place
from shoalkit.services.replay import replay, responses
from shoalkit.services.servers import Servers


def test_services_that_peak_together_are_spread():
    curves, clusters = np.repeat(np.eye(3), 8, axis=1)[np.arange(18) // 6], np.arange(18) // 6
    speeds = np.array([1.0, 2, 4])
    for known in (clusters, clusters * 0):
        servers = place(curves, known, speeds, loads=np.array([0.0, 0, 1]))
        assert pd.crosstab(clusters, servers).to_numpy().tolist() == [[1, 2, 3]] * 3


def test_replay_matches_a_queue_worked_by_hand(tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "RUN_REQUESTS", 100)
    rng, log = np.random.default_rng(0), requests.Requests(lambda: tmp_path)
    times, codes, costs = rng.uniform(0, 300, 900), rng.integers(5, size=900), rng.gamma(2, 1, 900)
    for rows in np.split(np.arange(900), 9):
        log.add(times[rows], codes[rows], list("abcde"), costs[rows])
    log.close()
    demand, plan = Demand.of(log), np.array([0, 2, 2, 0, 2])
    servers = Servers(list("xyz"), np.array([3.0, 1, 4]), np.array([100.0, 0, 0]))
    spare = servers.speeds - servers.loads / (np.ptp(times) + 1)
    work, seen, expected = np.zeros(3), np.full(3, times.min()), []
    for i in np.argsort(times):
        j = plan[codes[i]]
        work[j] = max(work[j] - (times[i] - seen[j]) * spare[j], 0) + costs[i]
        seen[j] = times[i]
        expected.append(work[j] / servers.speeds[j])
    found = np.concatenate([waits for _, waits in responses(demand, plan, servers)])
    np.testing.assert_allclose(found, expected)
    figures = replay(demand, plan, servers, deadline=3)
    assert figures["within_deadline"] == np.mean(np.array(expected) <= 3)
    assert figures["completion_time"] == pytest.approx(max(np.sort(times) + expected) - min(times))
