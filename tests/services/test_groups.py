import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks.services import START, bursts, demand_of, traffic
from shoalkit.services.demand import DAY, HOUR, Demand
from shoalkit.services.groups import describe, frequent
from shoalkit.services.logs.reader import LogReader
from shoalkit.services.options import LogOptions
from shoalkit.services.rhythms import find_rhythms


def rhythms(demand):
    kept = frequent(demand, 20)
    names = np.array(list(demand.requests.services))[kept]
    return [int(name[1:]) for name in names], find_rhythms(demand, kept, 0)


def test_groups_are_found_in_thin_curves():
    classes, day = traffic(300, 7, mean=60)
    numbers, found = rhythms(demand_of(None, day(0)))
    assert ari(classes[numbers], found.labels) > 0.75


@pytest.mark.parametrize("case", [(60, 1), (200, 10), (300, 8, 4)])
def test_noise_and_bursts_make_no_group(case):
    assert not rhythms(demand_of(None, bursts(60, 7, *case)))[1].labels.any()


def test_groups_may_differ_between_days_and_not_within_them():
    rng, codes = np.random.default_rng(0), np.arange(4000) % 40
    days = np.where(codes % 2, rng.uniform(5, 7, 4000), rng.uniform(0, 5, 4000))
    numbers, found = rhythms(demand_of(None, (START + DAY * days, codes, np.ones(4000))))
    assert ari(np.mod(numbers, 2), found.labels) == 1 and not found.daily


@pytest.mark.parametrize("name", ["nasa_1995-08-01", "epa_1995-08-30", "nginx_2015"])
def test_real_logs_have_one_rhythm(shared_data, name):
    demand = Demand.of(LogReader(LogOptions(), None).read(shared_data / f"weblogs/{name}.log.gz"))
    assert not find_rhythms(demand, frequent(demand, 20), 0).labels.any()


@pytest.mark.parametrize("days", [1, 2.5])
def test_a_groups_peak_and_load(days):
    steady = np.arange(0, days * DAY, 10)
    busy = steady[(steady % DAY >= 6 * HOUR) & (steady % DAY < 9 * HOUR)]
    peak = busy[(busy % DAY >= 7 * HOUR) & (busy % DAY < 7.25 * HOUR)]
    times = np.concatenate([steady, steady, busy, busy, busy, peak])
    codes = (np.arange(len(times)) >= len(steady)).astype(int)
    demand = demand_of(None, (START + times, codes, np.where(codes, 1.0, 2.0)))
    flat, peaked = describe(demand, np.arange(2), np.arange(2), 2, daily=days > 1)
    assert flat["load_share"] == pytest.approx(2 * len(steady) / (len(times) + len(steady)))
    assert flat["peak_ratio"] == pytest.approx(1, abs=0.01)
    assert peaked["peak"].startswith("07:00" if days > 1 else "2025-06-16T06:59")
    assert peaked["peak_ratio"] == pytest.approx(4.2 / (1 + 9.25 / 24), 0.02)
    assert peaked["peak_seconds"] == pytest.approx(3 * HOUR, 0.1)
