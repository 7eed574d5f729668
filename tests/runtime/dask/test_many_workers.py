import time

from distributed import Client, get_worker

from shoalkit.clustering.base.population import population_size
from shoalkit.clustering.kmeans.swarm import SIZE
from shoalkit.runtime.tasks import Tasks


def test_a_population_at_high_effort_occupies_32_workers():
    def member(_, item):
        time.sleep(0.5)
        return get_worker().address

    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    layout = {"n_workers": 32, "threads_per_worker": 1, "processes": False, "memory_limit": 0}
    with Client(host="127.0.0.1", protocol="tcp", **loopback, **layout), Tasks(None) as tasks:
        addresses = tasks.map("member", member, range(population_size(SIZE, 20)), seconds=0.5)
    assert len(set(addresses)) == 32
