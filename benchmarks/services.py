"""Services: clustering accuracy, placement against two usual rules, and the speed of reading."""

import gzip
import re
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED_DATA, header, row, timed
from benchmarks.shapes import daily_rates
from shoalkit import SeriesClusterer
from shoalkit.clustering.scores import agreement
from shoalkit.services.demand import DAY, Demand
from shoalkit.services.logs.reader import LogReader
from shoalkit.services.logs.requests import Requests
from shoalkit.services.options import LogOptions
from shoalkit.services.replay import responses
from shoalkit.services.servers import Servers
from shoalkit.services.workflow import carried, frequent, policies, sized

START = 1_750_032_000  # a midnight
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


def _demand(times, codes, costs, scratch):
    requests = Requests(scratch)
    requests.add(times, codes, [f"s{code}" for code in range(codes.max() + 1)], costs)
    requests.close()
    return Demand.of(requests)


def _clustered(demand):
    """As the command does it by default."""
    kept = frequent(demand, LogOptions.min_requests)
    curves = demand.of_services(kept, demand.default_width(kept))
    return kept, curves, SeriesClusterer(metric="euclidean", random_state=0).fit_predict(curves)


def _compare(name, planned, played, speeds):
    servers = sized(Servers([], speeds, np.zeros(len(speeds))), played, 0.9)
    waits = {
        policy: np.concatenate(
            [w for _, w in responses(played, carried(plan, planned, played, servers), servers)]
        )
        for policy, plan in policies(planned, *_clustered(planned), servers).items()
    }
    deadline = np.quantile(waits["round_robin"], 0.75)
    tight = np.quantile(waits["least_loaded"], 0.75)
    missed = [(each > deadline).mean() for each in waits.values()] + [
        (waits["plan"] > tight).mean()
    ]
    row(name, len(speeds), f"{deadline:,.0f}", *(f"{share:.2%}" for share in missed))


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


def main(folder):
    def scratch():
        return folder

    header("240 services, automatic k", "Requests a service", "Seed", "k", "Accuracy")
    for mean in (2000, 500):
        for seed in range(3):
            classes, day = traffic(240, seed, mean)
            kept, _, labels = _clustered(_demand(*day(0), scratch))
            row(mean, seed, labels.max() + 1, agreement(labels, classes[kept])["accuracy"])

    header(
        "Requests that miss the deadline, with the busiest hour at 90% of capacity",
        *("Log", "Servers", "Deadline (s)", "Plan", "Round-robin", "Least-loaded"),
        "Plan, where least-loaded misses 25%",
    )
    for seed in range(5):
        day, speeds = traffic(300, seed)[1], np.random.default_rng(seed).uniform(1, 4, 60)
        _compare(f"generated, {seed}", _demand(*day(0), scratch), _demand(*day(1), scratch), speeds)
    real = sorted((SHARED_DATA / "weblogs").glob("*.log.gz"))
    for path in real:
        demand = Demand.of(LogReader(LogOptions(), scratch).read(path))
        count = min(8, len(demand.counts) - 1)
        _compare(path.name, demand, demand, np.random.default_rng(0).uniform(1, 4, count))

    header("Reading", "Log", "Lines", "Loop (s)", "One thread (s)", "All (s)", "Ratio")
    texts = {"generated": log_text(*traffic(300, 0, 3500)[1](0)[:2]).encode()}
    texts |= {path.name: gzip.decompress(path.read_bytes()) for path in real}
    for name, text in texts.items():
        (path := folder / "access.log").write_bytes(text * max(10**6 // text.count(b"\n"), 1))
        loop, lines = timed(lambda path=path: regex_loop(path), 2, 3)
        one, every = (
            timed(lambda n=n, path=path: LogReader(LogOptions(), scratch, n).read(path), 3)[0]
            for n in (1, None)
        )
        row(name, f"{lines:,}", loop, one, every, loop / every)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
