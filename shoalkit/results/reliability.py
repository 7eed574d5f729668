"""Words for how far a clustering can be trusted: the evidence for its k, and its stability."""

from collections.abc import Iterator
from typing import Any

from shoalkit.words import counted

STABLE, DISSOLVED = 0.75, 0.5  # Hennig's marks for a cluster's mean Jaccard index
MOST_NAMED = 8


def about_k(evidence: dict[str, Any], k: int) -> Iterator[str]:
    """Sentences on what decided an automatic k."""
    groups, far = evidence["groups"], evidence["far_clusters"]
    rows = {row["groups"]: row for row in evidence["boundaries"]}
    if groups == 1 and (rows or k > 1):
        cloud = f"The {'other ' * bool(far)}rows are one continuous cloud, with no clear dip in "
        yield cloud + f"density; {'the' if k > 1 + far else 'more'} clusters merely divide it."
    elif groups + far < k:
        yield f"Only {groups} groups are separate; the range of k divides them further."
    if evidence["rescaled"]:
        yield (
            "The groups show only with the columns standardised and their skew removed, so "
            "clusters in the given units follow them roughly."
        )
    if row := rows.get(groups):
        yield f"The weakest boundary of the {groups} groups has {_separation(row)}."
    if row := rows.get(groups + 1):
        yield f"With {groups + 1} groups, the weakest boundary has {_separation(row)}."
    if evidence["runner_up"]:
        yield f"The runner-up is k = {evidence['runner_up'] + far}."
    if far:
        yield f"A few rows lie far beyond all others, and take {counted(far, 'cluster')} more."
    if few := evidence["few_valued"]:
        yield f"Gaps between the codes or ratings in {counted(few, 'column')} were ignored."


def _separation(row: dict[str, float]) -> str:
    found = f"{max(row['separation'], 0):.1f} ± 1"
    return f"a separation (dip in density) of {found}, where {row['needed']:.1f} is needed"


def about_stability(stability: dict[str, Any]) -> Iterator[str]:
    if len(stability["jaccard"]) == 1:
        yield "One cluster holds all rows in every refit, so its stability says nothing."
        return
    ari = f"{stability['ari']:.2f} ± {stability['ari_error']:.2f}"
    yield f"Refits on {stability['n_resamples']} resamples agree with this fit at an ARI of {ari}."
    known = {j: value for j, value in enumerate(stability["jaccard"]) if value is not None}
    weak = sorted((j for j in known if known[j] < STABLE), key=known.__getitem__)
    if not weak:
        yield f"Every cluster is stable, with a Jaccard index of {min(known.values()):.2f} or more."
    for verdict, chosen in (
        ("Dissolved", [j for j in weak if known[j] <= DISSOLVED]),
        ("Doubtful", [j for j in weak if known[j] > DISSOLVED]),
    ):
        if chosen:
            named = ", ".join(f"{j} ({known[j]:.2f})" for j in chosen[:MOST_NAMED])
            more = f" and {len(chosen) - MOST_NAMED:,} more" * (len(chosen) > MOST_NAMED)
            yield f"{verdict} clusters, with their Jaccard index: {named}{more}."


def about_rival(rival: dict[str, float]) -> str:
    return (
        f"The search found another clustering within {max(rival['excess'], 1e-4):.2%} of the best "
        f"objective that agrees with it at an ARI of only {rival['ari']:.2f}, so another seed may "
        "give other clusters."
    )
