"""Each profile reader, against figures taken from the raw files by other means."""

import gzip
import io
import json
import re
import struct
import tarfile
import zlib

import numpy as np
import pandas as pd
import pytest

from shoalkit import InputError
from shoalkit.budget import Budget
from shoalkit.io.options import ReadOptions
from shoalkit.profiles.readers import read_profile


def read(given, metric=None, memory=None, **options):
    return read_profile(given, metric, ReadOptions(**options), None, Budget(memory))


def frame(given, metric=None, **options):
    found = read(given, metric, **options)
    return pd.DataFrame(found.values, found.ranks, found.titles())


def finding(name, severity, *ranks, line=7, region='Region="MPI_CALL" RegionId="1-7"'):
    objects = "".join(f'<execObj process="{rank}" thread="{i}"/>' for i, rank in enumerate(ranks))
    context = f'<context FileName="a.c" RFL="{line}" {region}>{objects}</context>'
    return f"<property><name>{name}</name>{context}<severity>{severity}</severity></property>\n"


def experiment(*findings):
    head = '<Experiment xmlns="http://www.lrr.in.tum.de/Periscope"><numProcs>3</numProcs>\n'
    return head + "".join(findings) + "</Experiment>"


def test_periscope_sample(shared_data):
    table = frame(shared_data / "profiles/periscope/cojack-classical-INIT2-64.psc")
    assert table.shape == (64, 5)
    # Rank 49 is listed with 25.244 and with 49.3137; rank 27 with neither.
    allreduce = table["Excessive MPI communication time in MPI_ALLREDUCE"]
    assert allreduce[[49, 57, 27]].tolist() == [49.3137, 60.6775, 0]
    assert set(table["Excessive MPI communication time"]) == {12.8898}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_periscope_merges_threads_and_repeats(tmp_path, encoding):
    other_id = 'Region="MPI_CALL" RegionId="2-7"'
    text = experiment(
        finding("wait", 10, 0, 0, 1),
        finding("wait", 12, 1, region=other_id),
        finding("wait", 3, 0, line=9, region='RegionType="4"'),
    )
    (tmp_path / "run.psc").write_text(text, encoding)
    expected = {"wait at a.c:7": [10, 12, 0], "wait at a.c:9": [3, 0, 0]}
    assert frame(tmp_path / "run.psc").to_dict("list") == expected


LONG = "process,property,region,severity\n"
CALIPER = {
    "data": [[0, 8, 0], [0, 6, 1], [1, 10, 0], [1, 2, 1]],
    "columns": ["mpi.rank", "time.inclusive.duration", "path"],
    "column_metadata": [{"is_value": True}, {"is_value": True}, {"is_value": False}],
    "nodes": [{"label": "main"}, {"label": "solve", "parent": 0}],
}
TAU = '2 templated_functions_MULTI_TIME\n# Name\n"main" 1 1 30 100 0\n"f" 4 0 70 70 0\n'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.psc", "", "not well-formed"),
        ("a.psc", experiment(finding("w", 1, 0))[:-30], "cut short"),
        ("a.psc", experiment(finding("w", "nan", 0)), "line 2: .*severity"),
        ("a.psc", experiment(finding("w", "1,5", 0)), "line 2: .*'1,5'"),
        ("a.psc", experiment(finding("w", 1, -1)), "line 2: process must"),
        ("a.psc", experiment(finding("w", 1, 3)), "numProcs is 3"),
        ("a.psc", experiment(finding("w", 1)), "execObj"),
        ("a.psc", experiment().replace(">3<", ">999999999999<"), "the limit is"),
        ("a.psc", '<!DOCTYPE a [<!ENTITY e "x">]>' + experiment(finding("&e;", 1, 0)), "entity"),
        ("a.xml", "<html/>", "not 'Experiment'"),
        ("a.cubex", "not an archive" * 99, "not a .cubex"),
        ("a.json", json.dumps(CALIPER)[:-9], "cut short"),
        ("a.json", "{}", "lacks 'data'"),
        ("a.json", json.dumps(CALIPER | {"data": [[0, "x", 0]]}), "row 1 has 'x'"),
        ("a.json", json.dumps(CALIPER | {"data": [[0, 1, 5]]}), "node 5"),
        ("a.json", json.dumps(CALIPER | {"data": [[0, np.nan, 0]]}), "not finite"),
        ("profile.0.0.0", TAU[:-16], "cut short after 1 of 2"),
        ("profile.0.0.0", TAU.replace("70 70", "x"), "line 4"),
        ("a.csv", LONG + "0,w,f,1\n1,w,f,-2\n", "line 3"),
        ("a.csv", LONG + "0,w,f,1\n,w,f,2\n", "line 3"),
        ("a.csv", "rank,region,time\n0,f,1\n", "--metric"),
        ("a.csv", "rank,a,b\n0,1,2\n0,3,4\n", "several rows for rank 0"),
    ],
)
def test_malformed_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path if name.startswith("profile") else tmp_path / name)


@pytest.mark.parametrize("name", ["blast-p64", "kripke-p8", "cpi"])
@pytest.mark.parametrize("metric", ["time", "visits"])
def test_cube_matches_pycubexr(shared_data, name, metric):
    from pycubexr import CubexParser

    path = shared_data / f"profiles/cube/{name}.cubex"
    with CubexParser(path) as cube:
        stored = cube.get_metric_values(cube.get_metric_by_name(metric))
        own = np.array([stored.cnode_values(node, True) for node in cube.all_cnodes()], float).T
    expected = 100 * own / own.sum(axis=1).max()
    np.testing.assert_allclose(read(path, metric).values, expected, atol=1e-6)


def test_cube_4_0_against_its_bytes(shared_data):
    path = shared_data / "profiles/cube/gccg-cojack-dual-p64.cubex"
    with tarfile.open(path) as archive:
        # Main, then its first callee, MPI_Init, which calls nothing.
        raw = archive.extractfile("1.data").read()[len("CUBEX.DATA") :]
    main, init = np.frombuffer(raw, "<f8").reshape(43, 64)[:2]
    table = frame(path)
    np.testing.assert_allclose(table["MPI_Init in main"], 100 * init / main.max())
    np.testing.assert_allclose(table.sum(axis=1), 100 * main / main.max())


ANCHOR = """<cube><metrics><metric id="1" type="INCLUSIVE"><uniq_name>time</uniq_name>
<dtype>DOUBLE</dtype></metric></metrics><program><region id="0"><name>main</name></region>
<region id="1"><name>loop</name></region><region id="2"><name>TASKS</name></region>
<cnode calleeId="0"><cnode calleeId="1"/></cnode><cnode calleeId="2"/></program><system>
<locationgroup><rank>1</rank><location Id="0"/><location Id="1"/></locationgroup>
<locationgroup><rank>0</rank><location Id="2"/></locationgroup></system></cube>"""
MEMBERS = {
    "anchor.xml": gzip.compress(ANCHOR.encode()),
    "1.index": b"CUBEX.INDEX" + struct.pack(">ihbi3i", 1, 0, 1, 3, 0, 1, 2),
    "1.data": b"CUBEX.DATA" + struct.pack(">9d", 10, 6, 9, 4, 6, 1, 0, 0, 1),
    "../outside": b"never unpacked",
}


def cubex(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def test_cube_with_threads_and_two_roots(tmp_path):
    table = frame(cubex(tmp_path / "profile.cubex", MEMBERS).parent)
    assert table.to_dict("list") == {"main": [80, 60], "loop": [10, 60], "TASKS": [10, 0]}
    assert len(list(tmp_path.iterdir())) == 1 and not (tmp_path.parent / "outside").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1.data": MEMBERS["1.data"][:-8]}, "damaged"),
        ({"1.index": b"CUBEX.INDEX"}, "damaged"),
        ({"anchor.xml": b'<!DOCTYPE cube [<!ENTITY e "x">]>' + ANCHOR.encode()}, "entity"),
        ({"anchor.xml": ANCHOR.replace(">time<", ">hits<").encode()}, "takes 'hits'"),
    ],
)
def test_damaged_cubes(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read(cubex(tmp_path / "a.cubex", MEMBERS | change))


@pytest.mark.parametrize(("name", "ranks"), [("cpi-p4", 4), ("graph-alltoall-p40", 40)])
def test_tau_samples(shared_data, name, ranks):
    folder = shared_data / "profiles/tau" / name
    texts = [(folder / f"profile.{rank}.0.0").read_text() for rank in range(ranks)]

    def field(timer, at):
        return np.array([re.search(f'\n"{timer}" (.*)', t)[1].split()[at] for t in texts], float)

    table, run = frame(folder), field(".TAU application", 3)
    np.testing.assert_allclose(table["MPI_Init"], 100 * field(r"MPI_Init\(\) *", 2) / run.max())
    np.testing.assert_allclose(table.sum(axis=1), 100 * run / run.max())


def test_tau_metrics_and_threads(tmp_path):
    for metric in ("PAPI_FP_OPS", "TIME"):
        (folder := tmp_path / f"MULTI__{metric}").mkdir()
        text = TAU.replace("TIME", metric)
        (folder / "profile.0.0.0").write_text(text)
        (folder / "profile.0.0.1").write_text(text.replace("30", "5").replace("70", "80"))
    assert read(tmp_path).metric == "TIME"
    np.testing.assert_allclose(read(tmp_path, "papi_fp_ops").values, [[30, 80]])
    np.testing.assert_allclose(read(tmp_path, "calls").values, [[20, 80]])


@pytest.mark.parametrize("metric", [None, "inclusive#sum#time.duration"])
def test_caliper_sample(shared_data, metric):
    path = shared_data / "profiles/caliper/lulesh-p27.json"
    rows = pd.DataFrame(json.loads(path.read_text())["data"], columns=[*"irep"])
    expected = 100 * rows[rows.p == 2].set_index("r").e / rows.groupby("r").e.sum().max()
    np.testing.assert_allclose(frame(path, metric)["TimeIncrement"], expected.sort_index(), 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        LONG + "4,wait,f,1.5\n2,wait,f,3\n2,io,g,7\n2,wait,f,2\n",
        "4,wait,f,1.5\n2,wait,f,3\n2,io,g,7\n",
        "Severity;Rank;Region;Property\r\n1,5;4;f;wait\r\n3,0;2;f;wait\r\n7,0;2;g;io\r\n",
        "rank,wait in f,io in g\n2,3,7\n4,1.5,\n",
        "Rank,wait in f,io in g,\n2,3,7,\n4,1.5,,\n",
        "rank,thread,wait in f,io in g\n4,0,1.5,0\n2,0,3,1\n2,1,2,7\n",
    ],
)
def test_tables(tmp_path, text):
    (tmp_path / "run.csv").write_text(text)
    expected = {"wait in f": {2: 3, 4: 1.5}, "io in g": {2: 7, 4: 0}}
    assert frame(tmp_path / "run.csv").to_dict() == expected
    if text.startswith(("process", "rank")):
        assert frame(pd.read_csv(tmp_path / "run.csv")).to_dict() == expected


def caliper(path, columns, rows):
    about = [{"is_value": True}] * (1 + len(columns)) + [{"is_value": False}]
    changes = {"columns": ["mpi.rank", *columns, "path"], "column_metadata": about, "data": rows}
    path.write_text(json.dumps(CALIPER | changes))
    return path


@pytest.mark.parametrize(
    ("others", "total"),
    [
        ([f"{op}#time.duration" for op in ("min", "max", "avg")], "sum#time.duration"),
        (["min#time.duration.ns", "time.offset", "variance#sum#time"], "scale#time.duration"),
        (["Min time", "Time %", "sum#cpu.time"], "Total time"),
        (["avg#time.duration", "count#time.duration", "percent_total#sum#time"], "avg#sum#time"),
    ],
)
def test_caliper_takes_the_total_among_statistics_of_time(tmp_path, others, total):
    path = caliper(tmp_path / "a.json", [*others, total], [[0, 9, 9, 9, 1, 0], [0, 1, 1, 1, 99, 1]])
    assert frame(path).to_dict("list") == {"main": [1], "solve": [99]}
    assert read(path, others[0]).values.tolist() == [[90, 10]]


def test_caliper_without_a_total_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no column of total time.*'min#time'"):
        read(caliper(tmp_path / "a.json", ["min#time", "max#time"], [[0, 1, 2, 0]]))


def chain(depth, label="f"):
    nodes = [{"label": label}] + [{"label": label, "parent": i} for i in range(depth)]
    return json.dumps(CALIPER | {"nodes": nodes})


TOO_LARGE = {
    "numProcs.psc": (experiment(finding("w", 1, 0)).replace(">3<", ">16000000<"), "1,048,576"),
    "process.psc": (f"<Experiment>{finding('w', 1, 16_000_000)}</Experiment>", "1,048,576"),
    "config.psc": (experiment(finding("w", 1, 0, region='Config="16000000x1"')), "1,048,576"),
    "rows.psc": (experiment(finding("w", 1, 0)).replace(">3<", ">1000000<"), "memory limit"),
    "nested.psc": (experiment("<a>" * 50_000), "limit of 1,000"),
    "elements.psc": (experiment("<a/>" * 300_000), "memory limit"),
    "nested.json": ("[" * 200_000, "nested deeper"),
    "calls.json": (chain(5000), "limit of 1,000"),
    "names.json": (chain(900, "f" * 500), "characters"),
    "long.json": (" " * 3_000_000, "memory limit"),
    "sparse.csv": (LONG + "".join(f"{i},p{i},f,1\n" for i in range(2000)), "memory limit"),
    "profile.0.0.0": (TAU.replace("# Name", "#" * 2**25), "line 2 passes the limit"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_sizes_past_a_limit_are_refused(tmp_path, name):
    text, message = TOO_LARGE[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path if name.startswith("profile") else tmp_path / name, memory="100MB")


def test_findings_that_were_read_take_no_memory(tmp_path):
    (tmp_path / "a.psc").write_text(experiment(*[finding("w", 1, 0)] * 10_000))
    assert read(tmp_path / "a.psc", memory="8MB").values.tolist() == [[1], [0], [0]]


def compressed(rows, declared=3):
    parts = [zlib.compress(row) for row in rows]
    sizes = b"".join(struct.pack(">3q", 0, 0, len(part)) for part in parts)
    return {"1.data": b"ZCUBEX.DATA" + struct.pack(">q", declared) + sizes + b"".join(parts)}


def test_compressed_cube_values_and_their_declared_sizes(tmp_path):
    rows = [MEMBERS["1.data"][at : at + 24] for at in (10, 34, 58)]
    expected = frame(cubex(tmp_path / "a.cubex", MEMBERS))
    assert frame(cubex(tmp_path / "a.cubex", MEMBERS | compressed(rows))).equals(expected)
    longer = {"1.data": MEMBERS["1.data"] + bytes(24)}
    for change in (compressed(rows, 2**50), compressed([bytes(10**6)] * 3), longer):
        with pytest.raises(InputError, match="damaged"):
            read(cubex(tmp_path / "a.cubex", MEMBERS | change))


def test_several_tables_keep_every_column_and_note(tmp_path):
    (tmp_path / "1.csv").write_text("rank,a,b\n0,1,2\n1,1,2\n")
    (tmp_path / "2.csv").write_text("Second half\nrank,b,a\n2,4,3\n3,4,3\n")
    found = read(tmp_path)
    assert found.values.tolist() == [[1, 2], [1, 2], [3, 4], [3, 4]]
    assert "Second half" in found.notes[0]
    (tmp_path / "3.csv").write_text("rank,a,b,c\n4,1,2,50\n")
    with pytest.raises(InputError, match="lacks the columns 'c'"):
        read(tmp_path)


def test_only_small_negative_severities_count_as_none():
    with pytest.warns(UserWarning, match="1 negative"):
        assert read([[30, -0.1], [np.nan, 2]]).values.tolist() == [[30, 0], [0, 2]]
    with pytest.raises(InputError, match="'1' is -999 for rank 0"):
        read([[30, -999], [np.nan, 2]])
