"""A result in words and tables. All of it is plain text, which the template escapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from shoalkit.plots.canvas import colors, shortened
from shoalkit.plots.series import POLICIES
from shoalkit.results.result import Result
from shoalkit.words import counted, first_few, number, replay_figures, title

METHODS = {"KMeans": "k-means", "FuzzyCMeans": "Fuzzy c-means", "SeriesClusterer": "Time series"}
TRAITS = 3
MOST_BOTTLENECKS = 5
MOST_NAMES = 12
NOTABLE = 0.2  # standard deviations from the mean
SPARK_POINTS = 120
SILHOUETTES = {
    0.7: "are well separated",
    0.5: "are compact, but may touch",
    0.25: "touch or overlap",
}

# What marks a cluster out: an arrow or nothing, a name, and its value.
Trait = tuple[str, str, str]


def method(result: Result) -> str:
    applied = {"rank": "Performance profile", "service": "Web services"}
    return applied.get(result.item) or METHODS.get(result.attrs.get("estimator", ""), "Prediction")


def headline(result: Result) -> str:
    return f"{counted(result.sizes.sum(), result.item)} in {counted(result.k, result.cluster)}"


def sentences(result: Result) -> Iterator[str]:
    sizes, attrs, items = result.sizes, result.attrs, result.items
    if "k_scores" in attrs and result.k == 1:
        yield "The search for the number of clusters found no separate groups."
    elif "k_scores" in attrs:
        yield "The number of clusters was chosen automatically."
    if result.k > 1 and sizes.min() == sizes.max():
        yield f"Each {result.cluster} has {counted(sizes[0], result.item)}."
    elif result.k > 1:
        largest = f"{share(sizes.max() / sizes.sum())} of the {items}"
        yield f"The largest {result.cluster} holds {largest}, and the smallest has {sizes.min():,}."
    if result.item == "rank":
        yield _worst(result)
        return
    if (silhouette := attrs.get("scores", {}).get("silhouette")) is not None:
        verdicts = (text for least, text in SILHOUETTES.items() if silhouette >= least)
        yield f"The clusters {next(verdicts, 'overlap heavily')} (silhouette {silhouette:.2f})."
    if "feature_mean" in result and result.k > 1 and len(result.names) > TRAITS:
        main = np.argsort(-(sizes @ result.deviations**2))[:TRAITS]
        first, second, third = (f"“{shortened(result.names[i], 60)}”" for i in main)
        yield f"They differ most in {first}, {second} and {third}."
    if agreement := result.summary.get("agreement"):
        right = f"{share(agreement['accuracy'])} of the {items}"
        yield f"Paired one to one with the known classes, they get {right} right."
    if replay := result.summary.get("replay"):
        ours, rival = replay["plan"]["peak_load"], replay["round_robin"]["peak_load"]
        yield f"With the plan, the busiest server peaks at {ours:.0%} of its capacity;"
        yield f"with round-robin, at {rival:.0%}."


def _worst(result: Result) -> str:
    found = [
        (entry["severity"], entry["bottleneck"], group["cluster"])
        for group in result.summary["groups"]
        for entry in group["bottlenecks"]
    ]
    if not result.summary["highest"]:
        return "The run has no findings."
    if not found:
        return f"No group has a mean severity above {result.summary['profile']['threshold']:g}."
    severity, name, group = max(found)
    where = f"a mean severity of {severity:.3g} in group {group}"
    return f"The worst bottleneck is “{shortened(name, 100)}”, with {where}."


def cautions(result: Result) -> Iterator[str]:
    attrs, summary = result.attrs, result.summary
    if skipped := summary.get("n_skipped", attrs.get("n_skipped")):
        reason = "too few requests" if result.item == "service" else "missing values"
        yield f"Left out for {reason}, and labelled -1: {counted(skipped, result.item)}."
    if result.encoded and "centers" in result:
        yield "Centres are encoded: numbers and dates as z-scores, and categories as shares."
    if attrs.get("k_at_edge"):
        yield "The best k is at the edge of the range searched; a wider range may do better."
    if result.plain and "shifts" in result and result["shifts"][-1] > result.settings["tol"]:
        yield f"The centres were still moving when the fit stopped at pass {attrs['n_iter']:,}."
    if empty := int(np.count_nonzero(result.sizes == 0)):
        yield f"Empty: {counted(empty, result.cluster)}."
    if unreadable := summary.get("n_unreadable"):
        yield f"Unreadable: {counted(unreadable, 'line')}, first {summary['first_unreadable']}."
    if unlike := summary.get("unlike"):
        yield f"Unlike any rank of their stored group: ranks {shortened(unlike, 200)}."


def figures(result: Result) -> dict[str, str]:
    """The few numbers that stand at the top."""
    attrs, summary = result.attrs, result.summary
    if result.item == "rank":
        about = summary["profile"]
        whole = f"{number(about['whole'])} {about['unit']}" if about["whole"] else None
        found = {"format": about["format"], "metric": about["metric"], "counts as 100%": whole}
        found |= {"threshold": about["threshold"], "highest severity": summary["highest"]}
    else:
        width = result.data.sizes.get("feature", summary.get("n_features"))
        found = {("step" if "shapes" in result else "feature") + "s" * (width != 1): width}
        if "bin_seconds" in summary:
            step = timedelta(seconds=summary["bin_seconds"])
            found |= {"each step": step, "requests": summary["n_requests"]}
        found |= {"fuzzifier m": attrs.get("m")}
        cost = "objective" if "objective" in attrs else "inertia"
        scores = attrs.get("scores", {}) | summary.get("agreement", {})
        found |= {cost: attrs.get(cost)} | {n: v and round(v, 3) for n, v in scores.items()}
    return {title(key): _text(value) for key, value in found.items() if value is not None}


def details(result: Result) -> Iterator[tuple[str, str]]:
    """Where the result came from, and how to make it again."""
    attrs, summary = result.attrs, result.summary
    yield "Input", _listed(attrs.get("source", []))
    yield "Clusters from", attrs.get("result", "")
    if attrs.get("columns", {}).get("named"):
        yield "Columns", _listed(summary["columns"])
    for role in ("label", "id", "weight"):
        yield role.capitalize(), summary.get(role, "")
    left_out = defaultdict(list)
    for name, reason in summary.get("left_out", {}).items():
        left_out[reason].append(name)
    for reason, names in left_out.items():
        yield "Left out", f"{_listed(names)} ({reason})"
    for note in summary.get("notes", []):
        yield "Note", note
    if result.item != "rank":  # whose estimator was set up by the analysis, not by the user
        given = {name: value for name, value in result.settings.items() if value is not None}
        yield "Settings", ", ".join(f"{n}={shortened(str(v), 60)}" for n, v in given.items())
    yield "Full passes", str(attrs.get("n_iter", "")) * result.plain
    yield "Seed", str(attrs.get("seed", ""))
    yield "Fingerprint", attrs.get("fingerprint", "")
    yield "Versions", ", ".join(" ".join(pair) for pair in attrs.get("versions", {}).items())


def cluster_rows(result: Result, most: int) -> list[dict[str, Any]]:
    palette, total = colors(result.k), max(result.sizes.sum(), 1)
    groups = {group["cluster"]: group for group in result.summary.get("groups", [])}
    rows = []
    for j in result.largest(most):
        size = result.sizes[j]
        row = {"number": j, "color": to_hex(palette[j]), "size": f"{size:,}"}
        row |= {"share": share(size / total), "bar": 100 * size / max(result.sizes.max(), 1)}
        if j in groups:
            row |= {"ranks": shortened(groups[j]["ranks"], 80), "traits": _findings(groups[j])}
        elif "shapes" in result:
            row |= {"spark": _spark(result["shapes"][j]), "traits": _about_series(result, j)}
        elif "centers" in result and size:
            row |= {"traits": _traits(result, j)}
        rows.append(row)
    return rows


def _traits(result: Result, j: int) -> list[Trait]:
    if profiles := result.summary.get("profiles"):
        return [("", name, text) for name, text in list(profiles[j].items())[:TRAITS]]
    gaps, center, mean = result.deviations[j], result["centers"][j], result.moments[0]
    return [
        (
            "▼▲"[int(gaps[i] > 0)],
            result.names[i],
            f"{result.rounded(center[i], i)} (overall {result.rounded(mean[i], i)})",
        )
        for i in np.argsort(-np.abs(gaps), kind="stable")[:TRAITS]
        if abs(gaps[i]) >= NOTABLE
    ]


def _findings(group: dict[str, Any]) -> list[Trait]:
    entries = group["bottlenecks"][:MOST_BOTTLENECKS]
    entries += [entry for entry in group["apart"] if entry not in entries]
    traits = []
    for entry in entries:
        arrow, text = "", f"{entry['severity']:.3g}"
        if entry in group["apart"]:
            arrow = "▼▲"[entry["severity"] > entry["others"]]
            text += f" (others {entry['others']:.3g})"
        source = entry["source"].rpartition("/")[2]
        name = entry["bottleneck"].removesuffix(f" at {source}")
        traits.append((arrow, name, f"{text} · {source}" if source else text))
    for entry in group["predicted"][:TRAITS]:
        ranks = f"rank{'s' * (entry['count'] > 1)} {shortened(entry['ranks'], 30)}"
        traits.append(("?", entry["bottleneck"], f"predicted for {ranks}"))
    return traits


def _about_series(result: Result, j: int) -> list[Trait]:
    center = result["centers"][j]
    peak = f"step {center.argmax():,}"
    if "time" in result:
        peak = (
            np.datetime_as_string(result["time"][center.argmax()], "m").replace("T", " ") + " UTC"
        )
    span = f"{number(float(center.max()))} at {peak}"
    examples = result.summary.get("examples", [])[j : j + 1]
    return [("", "peak", span), *(("", "busiest", _listed(names)) for names in examples)]


def _spark(shape: np.ndarray) -> str:
    """A polyline's points, in a box of 120 by 30."""
    values = np.array(
        [part.mean() for part in np.array_split(shape, min(len(shape), SPARK_POINTS))]
    )
    heights = 28 - 26 * (values - values.min()) / (np.ptp(values) or 1)
    places = np.linspace(0, 120, len(values))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(places, heights, strict=True))


def policy_rows(result: Result) -> list[list[str]]:
    """The replay of a log under each placement, below a row of headings."""
    if not (replay := result.summary.get("replay")):
        return []
    in_time = f"Within {result.summary['deadline']:.3g} s"
    return [["Policy", "Peak load", "Completion", "Utilisation", "Mean response", in_time]] + [
        [POLICIES.get(name, name), *replay_figures(row)] for name, row in replay.items()
    ]


def share(value: float) -> str:
    return "<0.1%" if 0 < value < 0.0005 else ">99.9%" if 0.9995 < value < 1 else f"{value:.1%}"


def _text(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else number(value)


def _listed(names: Sequence[str]) -> str:
    return first_few(names, MOST_NAMES, lambda name: shortened(name, 120))
