"""Services: `groups`, `placement` and `reading`, or all three."""

import gzip
import re
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import SHARED_DATA, header, row, timed
from benchmarks.shapes import daily_rates
from shoalkit import SeriesClusterer
from shoalkit.services.demand import DAY, Demand
from shoalkit.services.groups import MIN_SHAPE_REQUESTS, by_counts, frequent
from shoalkit.services.logs.reader import LogReader
from shoalkit.services.logs.requests import Requests
from shoalkit.services.options import LogOptions
from shoalkit.services.policies import Planner, default_deadline, sized
from shoalkit.services.rhythms import find_rhythms
from shoalkit.services.servers import Servers
from shoalkit.services.summary import losses

START = 1_750_032_000  # a midnight
SEEDS = range(200, 205)  # the constants were chosen on lower ones
REAL = sorted((SHARED_DATA / "weblogs").glob("*.log.gz"))
LINE = re.compile(r'\S+ \S+ \S+ \[([^\]]+)\] "\S+ ([^\s?"]+)[^"]*" \d+ \S+')


def traffic(n, seed, mean=2000):
    """Each service's class, and a function that draws a day's (times, services, costs).

    A service keeps its own peak hours, size and cost from day to day; its volume varies by 10%.
    """
    rng = np.random.default_rng(seed)
    classes, minutes = rng.integers(6, size=n), np.arange(1440)
    rates = daily_rates(classes[:, None], minutes / 1440, lambda *span: rng.uniform(*span, (n, 1)))
    rates *= mean * rng.gamma(2, 0.5, (n, 1)).clip(0.05) / rates.sum(axis=1, keepdims=True)

    def day(number):
        counts = rng.poisson(rates * rng.lognormal(0, 0.1, (n, 1))).ravel()
        codes, minute = np.divmod(np.arange(counts.size).repeat(counts), 1440)
        times = START + number * DAY + 60 * (minute + rng.random(len(codes)))
        return times, codes, rng.gamma(2, 0.5, len(codes)).astype(np.float32)

    return classes, day


def log_text(times, codes):
    """Combined Log Format, in time order, with a query on every third line."""
    order = np.argsort(times)
    seconds, codes = times[order].astype(int).tolist(), codes[order].tolist()
    stamps = {s: f"{datetime.fromtimestamp(s, UTC):%d/%b/%Y:%H:%M:%S %z}" for s in set(seconds)}
    return "".join(
        f'10.1.{i % 200}.{i % 251} - - [{stamps[second]}] "GET /api/s{code}/item{i % 7}'
        f'{"" if i % 3 else f"?page={i}"} HTTP/1.1" 200 {i % 9000} "-" "Mozilla/5.0 (X11; Linux)"\n'
        for i, (second, code) in enumerate(zip(seconds, codes, strict=True))
    )


def bursts(n, seed, mean, burst, days=1):
    """Services of one daily rhythm, whose requests come in visits of `burst` on average."""
    rng = np.random.default_rng(seed)
    count = n * mean // burst
    hours = rng.normal(14, 4, count) % 24 + 24 * rng.integers(days, size=count)
    codes, sizes = (
        rng.choice(n, count, p=rng.dirichlet(np.ones(n))),
        rng.geometric(1 / burst, count),
    )
    times = START + 3600 * hours.repeat(sizes) + rng.exponential(200, sizes.sum())
    return times, codes.repeat(sizes), np.ones(len(times), np.float32)


def demand_of(scratch, *days):
    times, codes, costs = map(np.concatenate, zip(*days, strict=True))
    requests = Requests(scratch)
    requests.add(times, codes, [f"s{code}" for code in range(codes.max() + 1)], costs)
    requests.close()
    return Demand.of(requests)


def _grouped(demand):
    """The services with a curve, and their labels by shape alone and as the command gives them."""
    kept = frequent(demand, LogOptions.min_requests)
    curves = demand.of_services(kept, demand.default_width(kept))
    shapes = SeriesClusterer(metric="euclidean", random_state=0).fit(curves)
    thin = np.median(demand.counts[kept]) < MIN_SHAPE_REQUESTS
    model = by_counts(shapes, curves, find_rhythms(demand, kept, 0), thin) or shapes
    return np.array(list(demand.requests.services))[kept], shapes.labels_, model.labels_


def groups(scratch):
    header("Six patterns: mean ARI", "Services", "Requests each", "By shape alone", "Default", "k")
    for n, mean in [(240, 2000), (240, 200), (240, 50), (40, 100), (1000, 60)]:
        scores, ks = [], []
        for seed in SEEDS:
            classes, day = traffic(n, seed, mean)
            names, *labels = _grouped(demand_of(scratch, day(0)))
            truth = classes[[int(name[1:]) for name in names]]
            scores.append([adjusted_rand_score(truth, found) for found in labels])
            ks.append(labels[1].max() + 1)
        row(n, mean, *np.mean(scores, axis=0), f"{min(ks)} to {max(ks)}")
    header("One rhythm", "Log", "k by shape alone", "Default")
    for case in [(60, 1), (200, 10), (300, 8, 4), (2000, 30)]:
        found = [_grouped(demand_of(scratch, bursts(100, seed, *case)))[1:] for seed in SEEDS]
        row(f"bursts{case}", *(str([int(f[i].max()) + 1 for f in found]) for i in (0, 1)))
    for path in REAL:
        found = _grouped(Demand.of(LogReader(LogOptions(), scratch).read(path)))
        row(path.name, *(int(labels.max()) + 1 for labels in found[1:]))


def _judged(demand, other, speeds):
    servers = Servers(list(map(str, range(len(speeds)))), speeds, np.zeros(len(speeds)))
    servers, width = sized(servers, demand, 0.9), demand.default_width(frequent(demand, 20))
    planner = Planner(servers, width, default_deadline(demand, servers), 20, 0)
    return planner.judged(demand, other, 1 / 3)[1]["replay"]


def placement(scratch):
    header(
        "Means over requests that the plan never saw, with the busiest hour at 90% of capacity",
        *("Planned on", "Judged on", "Peak: plan", "least-loaded", "In time: plan", "least-loaded"),
        "Runs lost",
    )
    runs = {}
    for seed in SEEDS:
        for n, count in [(20, 3), (60, 8), (150, 20)]:
            day, speeds = traffic(n, seed, 500)[1], np.random.default_rng(seed).uniform(1, 4, count)
            days = [day(number) for number in range(3)]
            first, second = (demand_of(scratch, requests) for requests in days[:2])
            for name, logs in {
                ("one day", "the next"): (first, second),
                ("two days", "the third"): (demand_of(scratch, *days), None),
                ("two thirds of each hour", "the rest"): (first, None),
            }.items():
                runs.setdefault(name, []).append(_judged(*logs, speeds))
    for path in REAL:
        demand = Demand.of(LogReader(LogOptions(), scratch).read(path))
        runs[path.name, "the last third"] = [
            _judged(demand, None, np.random.default_rng(count).uniform(1, 4, count))
            for count in (2, 4, 8)
        ]
    for name, found in runs.items():
        means = (
            f"{np.mean([run[policy][figure] for run in found]):.1%}"
            for figure in ("peak_load", "within_deadline")
            for policy in ("plan", "least_loaded")
        )
        row(*name, *means, f"{sum(map(bool, map(losses, found)))} of {len(found)}")


def regex_loop(path):
    """Count requests by minute and service. Each minute's stamp is parsed only once."""
    counts, minutes = Counter(), {}
    with path.open(errors="replace") as file:
        for line in file:
            if found := LINE.match(line):
                stamp, url = found.groups()
                if (key := stamp[:17] + stamp[20:]) not in minutes:
                    minutes[key] = datetime.strptime(key, "%d/%b/%Y:%H:%M %z").timestamp()
                counts[minutes[key], "/".join(url.split("/", 3)[:3])] += 1
    return counts.total()


def reading(scratch):
    header("Reading", "Log", "Lines", "Loop (s)", "One thread (s)", "All (s)", "Ratio")
    texts = {"generated": log_text(*traffic(300, 0, 3500)[1](0)[:2]).encode()}
    texts |= {path.name: gzip.decompress(path.read_bytes()) for path in REAL}
    for name, text in texts.items():
        (path := scratch() / "access.log").write_bytes(text * max(10**6 // text.count(b"\n"), 1))
        loop, lines = timed(lambda path=path: regex_loop(path), 2, 3)
        one, every = (
            timed(lambda n=n, path=path: LogReader(LogOptions(), scratch, n).read(path), 3)[0]
            for n in (1, None)
        )
        row(name, f"{lines:,}", loop, one, every, loop / every)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in (groups, placement, reading):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(lambda: Path(name))
