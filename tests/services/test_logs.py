import gzip
import json
import re
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from shoalkit import InputError
from shoalkit.budget import Budget
from shoalkit.services.demand import Demand, parse_duration
from shoalkit.services.logs import reader as weblogs
from shoalkit.services.logs import requests as requests_module
from shoalkit.services.options import LogOptions
from shoalkit.services.servers import read_servers

START = 1_700_000_000
GOOD = '10.9.8.7 - - [14/Nov/2023:22:13:20 +0000] "GET /a/b/c?x=1 HTTP/1.1" 200 5\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="access.log", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return weblogs.LogReader(LogOptions(**options), lambda: tmp_path).read(tmp_path / name)

    return read


def listing(requests):
    names = list(requests.services)
    parts = (zip(times, codes, strict=True) for times, codes, _ in requests.between())
    return [(time, names[code]) for part in parts for time, code in part]


def scattered(n=500):
    """Requests out of order, each in a time zone of its own."""
    rng = np.random.default_rng(0)
    zones = [timezone(timedelta(minutes=int(m))) for m in rng.choice([-210, 0, 60, 345, -30], n)]
    times = START + rng.permutation(n) * 9973
    return [
        (datetime.fromtimestamp(t, z), f"/é/s{t % 7}") for t, z in zip(times, zones, strict=True)
    ]


def as_json(**keys):
    return lambda at, path: json.dumps({key: get(at, path) for key, get in keys.items()})


FORMS = {
    "common": lambda at, path: (
        f'::1 - bob [{at:%d/%b/%Y:%H:%M:%S %z}] "GET {path}/x HTTP/1.0" 200 -'
    ),
    "combined": lambda at, path: (
        f'site:80 [::1] - - [{at:%d/%b/%Y:%H:%M:%S %z}] "POST http://h.example{path}?q=[a]/b" '
        '200 1 "http://r.example/?a" "Bot [en] \\"x\\""\r'
    ),
    "nginx json": as_json(
        time=lambda at, _: f"{at:%d/%b/%Y:%H:%M:%S %z}", request=lambda _, p: f"GET {p}?a HTTP/2"
    ),
    "nested json": as_json(ts=lambda at, _: at.timestamp(), request=lambda _, p: {"uri": p}),
    "mixed json": as_json(
        time=lambda at, _: at.isoformat() if at.second % 2 else int(at.timestamp() * 1000),
        path=lambda _, p: p,
    ),
    "constant service": as_json(
        service=lambda *_: "nginx", time=lambda at, _: at.isoformat(), path=lambda _, p: p
    ),
    "constant path": as_json(
        path=lambda *_: "/var/log/a", ts=lambda at, _: at.timestamp(), request=lambda _, p: p
    ),
    "date and time": as_json(
        date=lambda at, _: f"{at:%Y-%m-%d}", time=lambda at, _: f"{at:%X%z}", uri=lambda _, p: p
    ),
    "time is a duration": as_json(
        time=lambda at, _: at.second / 9, ts=lambda at, _: at.isoformat(), url=lambda _, p: p
    ),
    "bare table": lambda at, path: f"{at.isoformat()},{path},2.5",
    "epoch table": lambda at, path: f"{at.timestamp():.0f}\t{path}",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_requests(read, form, monkeypatch):
    monkeypatch.setattr(weblogs, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(requests_module, "RUN_REQUESTS", 100)
    text = "\ufeff" + "\n".join(FORMS[form](*request) for request in scattered())
    found = read(gzip.compress(text.encode()), "log.gz")
    assert listing(found) == sorted((at.timestamp(), path) for at, path in scattered())
    assert found.unreadable == 0


def test_tables_with_names_and_costs(read, tmp_path):
    times = pd.to_datetime([START + 60, START, START + 5], unit="s", utc=True)
    frame = pd.DataFrame({"Service": ["db", "007", "db"], "Time": times, "cost": [2, 0.5, -1]})
    frame.to_parquet(tmp_path / "a.parquet")
    for found in read(None, "a.parquet"), read(frame.to_csv(sep=";", decimal=",", index=False)):
        assert listing(found) == [(START, "007"), (START + 60, "db")]
        assert next(found.between())[2].tolist() == [0.5, 2] and found.unreadable == 1
    table = "when,what\n14/11/2023 22:13,db\n15/11/2023 01:00,db\n"
    options = {"time_column": "when", "service_column": "what"}
    assert listing(read(table, **options, time_format="%d/%m/%Y %H:%M"))[0] == (START - 20, "db")
    assert listing(read(table, **options))[0] == (START - 20, "db")
    with pytest.raises(InputError, match="month first; pass --time-format '%d/%m/%Y %H:%M' or"):
        read(table.replace("14/", "04/").replace("15/", "05/"), **options)
    with pytest.raises(InputError, match=r"line 2.*--time-format"):
        read(table.replace("/2023", ""), **options)
    grouped = f'time,service,cost\n{START},a,"1,200.5"\n{START},a,3.5\n'
    assert next(read(grouped).between())[2].tolist() == [1200.5, 3.5]
    with pytest.raises(InputError, match="--time-format: "):
        read(table, **options, time_format="%Q")
    with pytest.raises(InputError, match="--time-column"):
        read(table)


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(read):
    table = "time,service\n45244.5,a\n45245.25,a\n"
    with pytest.raises(InputError, match="--time-format spreadsheet"):
        read(table)
    noon = pd.Timestamp("2023-11-14 12:00Z").timestamp()
    assert listing(read(table, time_format="spreadsheet"))[0] == (noon, "a")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_ends(read, end):
    assert listing(read((GOOD * 3).replace("\n", end))) == [(START, "/a/b")] * 3


@pytest.mark.parametrize(("depth", "name"), [(1, "/a"), (2, "/a/b"), (9, "/a/b/c"), (0, "/a/b/c")])
def test_depth(read, depth, name):
    assert listing(read(GOOD, depth=depth)) == [(START, name)]


@pytest.mark.parametrize(
    "bad",
    [
        "10.9.8.7 - - cut short",
        GOOD[:50],
        GOOD.replace("14/Nov", "31/Nov"),
        GOOD.replace(":13:", ":7x:"),
        GOOD.replace("GET /a/b/c?x=1 HTTP/1.1", "-"),
        GOOD.replace("GET /a/b/c?x=1", "CONNECT 10.9.8.7:443"),
        "\0\xff[",
    ],
)
def test_unreadable_lines_are_counted_and_shown_without_the_client(read, bad):
    found = read(GOOD + "   \n" + bad.strip("\n") + "\n" + GOOD + bad.strip("\n"))
    assert (found.count, found.unreadable) == (2, 2)
    place, text = found.first_unreadable
    assert place.endswith("line 3") and "10.9.8.7" not in text


def test_a_broken_json_line_spoils_only_itself(read):
    line = json.dumps({"time": START, "path": "/a", "client": "2001:db8::1"}) + "\n"
    found = read(line * 2 + line[:-3] + "\n[1]\n" + line)
    assert (found.count, found.unreadable) == (3, 2) and "db8" not in found.first_unreadable[1]


@pytest.mark.parametrize("content", ["", "\n\n", "just some words\n", b"\x00\x01\xff" * 99])
def test_files_that_are_no_logs_are_refused(read, content):
    with pytest.raises(InputError, match=r"access\.log"):
        read(content)


@pytest.mark.parametrize("name", ["nasa_1995-08-01", "epa_1995-08-30", "nginx_2015"])
def test_real_logs_match_a_plain_loop(shared_data, read, name):
    raw = gzip.decompress((shared_data / "weblogs" / f"{name}.log.gz").read_bytes())
    lines = re.findall(r'\[(.{26})\] "[A-Z]+ +(/*[^/?#"\s]+|/)', raw.decode())
    expected = [(datetime.strptime(at, "%d/%b/%Y:%H:%M:%S %z").timestamp(), p) for at, p in lines]
    found = read(raw, depth=1)
    assert found.count == raw.count(b"\n")
    assert sorted(listing(found)) == sorted(expected)


def test_curves_count_each_bin_and_ignore_a_wrong_clock(read):
    times = START + np.random.default_rng(0).integers(0, 86400, 5000)
    demand = Demand.of(read("".join(f"{t},s{t % 2}\n" for t in [*times, 5])))
    kept = np.array([demand.requests.services[name] for name in ("s0", "s1")])
    assert demand.default_width(kept) == 600
    edges = np.arange(times.min() // 600, times.max() // 600 + 2) * 600
    expected = [np.histogram(times[times % 2 == j], edges)[0] for j in (0, 1)]
    np.testing.assert_array_equal(demand.of_services(kept, 600), expected)
    with pytest.raises(InputError, match="wider --bin"):
        demand.of_services(kept, 0.1)


def test_durations():
    texts = ["10min", "10 minutes", "1.5h", "500ms", "1d", "30"]
    assert [parse_duration(text, "bin") for text in texts] == [600, 600, 5400, 0.5, 86400, 30]
    for text in ("", "soon", "0s", "-1h", "1e30d"):
        with pytest.raises(InputError, match="--bin"):
            parse_duration(text, "bin")


def test_server_tables(tmp_path):
    def servers(text):
        (tmp_path / "s.csv").write_text(text)
        return read_servers(str(tmp_path / "s.csv"), lambda: tmp_path)

    found = servers("Server;Speed;Load\na;1,5;0\nb;2;7\n")
    assert (found.names, list(found.speeds), list(found.loads)) == (["a", "b"], [1.5, 2], [0, 7])
    assert list(servers("1,0\n3,4\n").speeds) == list(servers("speed\n1\n3\n").speeds) == [1, 3]
    for text, message in [
        ("speed\n1\n0\n", "line 3.*above 0"),
        ("speed,lode\n1,2\n", "lode"),
        ("name,speed\na,1\na,2\n", "twice"),
    ]:
        with pytest.raises(InputError, match=message):
            servers(text)
    with pytest.raises(InputError, match="1 to"):
        read_servers("0", lambda: tmp_path)
    np.save(tmp_path / "s.npy", np.ones((3, 2)))
    with pytest.raises(InputError, match=r"s\.npy is an array"):
        read_servers(str(tmp_path / "s.npy"), lambda: tmp_path)


def lines(*records):
    return "".join(json.dumps({"time": START} | record) + "\n" for record in records)


@pytest.mark.parametrize("split", [0, 1, 150, 300])
def test_the_service_key_is_judged_on_all_files(read, tmp_path, monkeypatch, split):
    monkeypatch.setattr(weblogs, "BLOCK_BYTES", 2000)
    records = [{"service": "web", "path": f"/p{i % 3}"} for i in range(300)]
    for last, expected in [("web", ["/p0", "/p1", "/p2"]), ("db", ["web", "db"])]:
        every = [*records, {"service": last, "path": "/p0"}]
        (tmp_path / "1.log").write_text(lines(*every[:split]))
        (tmp_path / "2.log").write_text(lines(*every[split:]))
        found = read(None, "*.log")
        assert (list(found.services), found.count) == (expected, 301)


def test_a_later_log_is_read_by_the_same_key(tmp_path):
    (tmp_path / "a").write_text(lines(*({"service": s, "path": "/a"} for s in "xy")))
    (tmp_path / "b").write_text(lines(*({"service": "x", "path": p} for p in ("/a", "/b"))))
    reader = weblogs.LogReader(LogOptions(), lambda: tmp_path)
    assert [list(reader.read(tmp_path / name).services) for name in "ab"] == [["x", "y"], ["x"]]


ROWS = "2023-11-14,22:13:20,/a\n2023-11-15,9:00:00,/b\n"
DAY_FIRST = {"time_format": "%d.%m.%Y %H:%M:%S"}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("date,time,path\n" + ROWS, {}),
        ("Day,Time,Service\n" + ROWS, {"time_column": "time"}),
        ("tag,zeit,path\n" + ROWS, {"time_column": "tag,zeit"}),
        (ROWS, {"time_column": "0,1", "service_column": "2"}),
        ("date,time,path\n20231114,221320,/a\n20231115,090000,/b\n", {}),
        ("path;time;date\n/a;22:13:20;14.11.2023\n/b;09:00:00;15.11.2023\n", DAY_FIRST),
        ("date,time,path\n14 Nov 2023,10:13:20 PM,/a\n15 Nov 2023,9:00:00 AM,/b\n", {}),
        ("#Version: 1.0\n#Fields: date time cs-uri-stem\n" + ROWS.replace(",", " "), {}),
        ("#Version: 1.0\n#Fields: date time cs-uri-stem\n" + ROWS.replace(",", "\t"), {}),
    ],
)
def test_separate_date_and_time(read, text, options):
    assert listing(read(text, **options)) == [(START, "/a"), (START + 38800, "/b")]


def test_typed_date_and_time(read, tmp_path):
    at = pd.to_datetime([START, START + 38800], unit="s")
    for date in (at.date, at.normalize()):
        pd.DataFrame({"date": date, "time": at.time, "path": "/a"}).to_parquet(tmp_path / "a.pq")
        assert listing(read(None, "a.pq")) == [(START, "/a"), (START + 38800, "/a")]


@pytest.mark.parametrize(
    "parts",
    [
        [GOOD * 5, "Nov 14 22:13:20 host newsyslog[1]: logfile turned over\n", "", GOOD],
        [GOOD * 200, "no request\n" * 150 + GOOD],
        [f"status,path,size,time\n200,/a,5,{START}\n", f"200,/b,7,{START + 1}\n" * 5],
    ],
)
def test_files_are_read_as_their_concatenation(read, tmp_path, parts):
    for i, text in enumerate(parts):
        (tmp_path / f"part.{i}").write_text(text)
    apart, whole = read(None, "part.*"), read("".join(parts))
    assert (listing(apart), apart.unreadable) == (listing(whole), whole.unreadable)


def test_other_encodings(read):
    found = read((GOOD * 2).encode("utf-16"), text_encoding="utf-16")
    assert listing(found) == [(START, "/a/b")] * 2


@pytest.mark.parametrize("nested", ['{"a":' * 50_000 + "1" + "}" * 50_000, "[" * 50_000], ids="ab")
def test_deep_json_spoils_only_its_line(read, nested):
    line = lines({"path": "/a"})
    found = read(line * 2 + f'{line[:-2]}, "more": {nested}}}\n' + line)
    assert found.count >= 3 and found.count + found.unreadable == 4


def test_the_memory_limit_bounds_runs_names_and_curves(tmp_path):
    def read(names):
        (tmp_path / "a.csv").write_text("".join(f"{START + i},{n}\n" for i, n in enumerate(names)))
        reader = weblogs.LogReader(LogOptions(), lambda: tmp_path, 2, Budget("4MB"))
        assert reader.threads == 1
        return reader.read(tmp_path / "a.csv")

    demand = Demand.of(read(["a", "b"] * 5000))
    assert demand.counts.tolist() == [5000, 5000] and list(tmp_path.glob("*.npy"))
    with pytest.raises(InputError, match="raise --bin or --memory"):
        demand.of_services(np.arange(2), 1)
    with pytest.raises(InputError, match="lower --depth"):
        read(f"s{i}" for i in range(5000))
