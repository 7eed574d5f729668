"""The figures hold the result's numbers, whatever its shape and its names."""

import io
import pickle
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import load_iris, make_blobs

from shoalkit import (
    FuzzyCMeans,
    InputError,
    KMeans,
    SeriesClusterer,
    analyze_profile,
    plots,
    report,
)
from shoalkit.clustering.base.stored import from_dataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

NAMES = ["$a$ per $b_{", r"\$ and $", "<script>x</script>", "\"q\" 'r' &amp;", "温度", "درجة", "_x"]


def quick(k, X, **settings):
    return KMeans(k, init="k-means++", random_state=0, **settings).fit(X)


def texts(figure):
    return {node.text for node in ElementTree.fromstring(figure._repr_svg_()).iter()}


@pytest.fixture(scope="module")
def iris():
    X = load_iris(as_frame=True).data
    return X, KMeans("auto", k_range=(3, 8), random_state=0).fit(X)


def test_sizes_centres_and_scores_are_the_fitted_ones(iris):
    X, model = iris
    bars = plots.sizes(model).axes[0].patches
    assert [bar.get_height() for bar in bars] == np.bincount(model.labels_).tolist()
    expected = (X.groupby(model.labels_).mean() - X.mean()) / X.std(ddof=0)
    shades = plots.centers(model, clusters=[2, 0]).axes[0].collections[0].get_array()
    np.testing.assert_allclose(shades, expected.loc[[2, 0]].T)
    curve, chosen = plots.k_scores(model).axes[0].lines
    assert curve.get_xydata().tolist() == [[row["k"], row["score"]] for row in model.k_scores_]
    assert chosen.get_xdata()[0] == 3


def test_centres_far_from_zero_keep_the_digits_that_differ():
    X = 10_000 + np.repeat([[0.25], [0.75]], 10, axis=0)
    assert {"10,000.250", "10,000.750"} <= texts(plots.centers(quick(2, X)))


def test_the_projection_parts_clusters_that_the_widest_directions_hide():
    X = np.random.default_rng(0).normal(size=(2000, 6)) * [2.5, 2.5, 1, 1, 1, 0.1]
    X[1000:, 5] += 4
    model = KMeans(2, init=np.array([[0] * 6, [0] * 5 + [4]]), max_iter=1).fit(X)
    result = model.to_dataset()
    across, labels = result["projection"].values[:, 0], result["projection_labels"].values
    assert np.array_equal(labels, model.labels_)
    assert abs(np.corrcoef(across, X[:, 5])[0, 1]) > 0.95
    axes = result["projection_axes"].values
    np.testing.assert_allclose(result["projection"], (X - X.mean(axis=0)) @ axes.T, atol=1e-9)
    for again in (from_dataset(result), pickle.loads(pickle.dumps(model))):
        xr.testing.assert_equal(again.to_dataset(), result)


@pytest.mark.filterwarnings("ignore::shoalkit.errors.SpreadWarning")  # about the stray row
def test_two_features_are_drawn_as_they_are_and_a_stray_row_is_only_counted():
    X = np.r_[make_blobs(2000, 2, random_state=0)[0], [[1e4, 0]]]
    with pytest.warns(UserWarning, match="decides the clusters"):
        model = quick(3, pd.DataFrame(X, columns=["x", "y"]))
    np.testing.assert_array_equal(model.to_dataset()["projection"], X)
    weighted = KMeans(3, random_state=0).fit(X, sample_weight=[1] * 2000 + [1e-12])
    axes = plots.projection(weighted).axes[0]
    assert axes.get_xlim()[1] < 10 and axes.get_title("right").startswith("1 of 2,001")
    assert {"x", "y"} <= texts(plots.projection(model))


def test_names_stay_text():
    X = pd.DataFrame(make_blobs(200, len(NAMES), random_state=0)[0], columns=NAMES)
    model = FuzzyCMeans(3, random_state=0, feature_weights=range(1, 8), effort=0.1).fit(X)
    for draw in (plots.centers, plots.feature_weights):
        assert set(NAMES) <= texts(draw(model))
    for html in (report(model).html, model._repr_mimebundle_()["text/html"]):
        assert "<script" not in html
    assert "&lt;script&gt;x" in report(model).html
    plots.centers(quick(2, X[NAMES[:4]])).savefig(io.BytesIO(), format="png")


def test_long_names_are_cut_but_stay_different_and_leave_room():
    names = [f"{'a' * 300}{c}{'z' * 300}" for c in "12"] + ["温" * 300, "line\nbreak\x00"]
    figure = plots.centers(quick(2, pd.DataFrame(load_iris().data, columns=names)))
    assert r"line\nbreak\x00" in texts(figure)
    assert len({label.get_text() for label in figure.axes[0].get_yticklabels()}) == 4
    assert figure.axes[0].get_position().width > 0.45


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(1, 1, 1), (1, 5, 1), (2, 3, 2), (300, 1, 100), (200, 1000, 2), (4000, 3, 2000)],
)
def test_any_shape_gives_a_small_page(n, d, k):
    html = report(quick(k, np.random.default_rng(0).normal(size=(n, d)), max_iter=2, tol=0)).html
    assert f"in {k:,} cluster" in html and 'id="projection"' in html and 'id="centers"' in html
    assert len(html) < 1_200_000


def test_constant_data_and_empty_clusters():
    with pytest.warns(UserWarning, match="clusters are real"):
        model = KMeans(3, tol=0).fit(np.ones((20, 3)))
    assert "Empty: 2 clusters." in report(model).html


@pytest.mark.parametrize("order", [("lat", "lon"), ("lon", "lat")])
def test_a_label_map_has_north_up_and_masked_cells_grey(order):
    values = np.broadcast_to(np.array([9.0, 9, 0])[:, None, None], (3, 4, 2)).copy()
    values[2, 0] = np.nan  # the south-east corner, as both coordinates fall
    coords = {"lat": [60, 0, -60], "lon": [30, 20, 10, 0]}
    model = quick(2, xr.DataArray(values, coords, ("lat", "lon", "t")).transpose(*order, "t"))
    mesh = plots.label_map(model).axes[0].collections[0]
    assert mesh.get_coordinates()[:, 0, 1].tolist() == [-90, -30, 30, 90]
    north, south = (plots.sizes(model).axes[0].patches[j] for j in np.argsort(-model.sizes_))
    cells = mesh.get_array()
    assert (cells[1:] == north.get_facecolor()).all()
    assert (cells[0, :3] == south.get_facecolor()).all() and cells[0, 3, :3].min() > 0.85


def test_a_label_map_slices_further_dimensions():
    coords = {"day": pd.date_range("2024", periods=5), "site": ["$a$", "b"], "x": range(4)}
    cube = xr.DataArray(np.random.default_rng(0).random((5, 2, 4, 2)), coords, (*coords, "band"))
    assert {"day = 2024-01-01", "day = 2024-01-05", "$a$"} <= texts(plots.label_map(quick(2, cube)))


def test_prototypes_are_the_shapes_with_their_spread():
    rng = np.random.default_rng(0)
    X = np.sin(np.outer(1 + np.arange(50) % 5, np.arange(40)) / 6) + rng.normal(0, 0.1, (50, 40))
    model = SeriesClusterer(5, metric="euclidean", random_state=0).fit(X)
    for axes, shape, spread in zip(
        plots.prototypes(model).axes, model.shapes_, model.spread_, strict=True
    ):
        np.testing.assert_array_equal(axes.lines[0].get_ydata(), shape)
        band = axes.collections[0].get_paths()[0].vertices[:, 1]
        assert band.max() == pytest.approx((shape + spread).max())


def test_a_profile_has_a_rank_map_and_its_worst_bottleneck_first():
    table = pd.DataFrame({"wait": [9.0] * 18 + [40] * 2, "solve": 20.0, "tiny": 0.01})
    result = analyze_profile(table)
    cells = plots.rank_map(result).axes[0].images[0].get_array().reshape(-1, 4)
    assert (cells == cells[0]).all(axis=1)[:20].tolist() == [True] * 18 + [False] * 2
    assert not cells[20:].any()
    shades = plots.bottlenecks(result).axes[0].collections[0].get_array()
    assert shades.tolist() == [[9, 40], [20, 20]]
    assert "The run has no findings." in report(analyze_profile(0 * table)).html


def test_workers_and_moves(iris):
    moves = [
        {
            "pass": 3,
            "from": "tls://a:1",
            "to": "tls://b:2",
            "blocks": 4,
            "reason": "between passes",
        },
        {"pass": 5, "from": None, "to": "tls://c:3", "blocks": 9, "reason": "worker lost"},
    ]
    seconds = {"tls://b:2": 5.0, "tls://a:1": 2.0}
    figure = plots.workers(iris[1].to_dataset().assign_attrs(worker_seconds=seconds, moves=moves))
    assert [bar.get_width() for bar in figure.axes[0].patches] == [2, 5, 0]
    assert figure.axes[1].collections[0].get_segments()[0].tolist() == [[3, 0], [3, 1]]
    assert {"a:1", "c:3", "worker lost"} <= texts(figure)


def test_what_cannot_be_drawn_is_refused_and_the_users_style_is_left_alone(iris):
    X, model = iris
    before = dict(mpl.rcParams.items())
    for draw in (plots.rank_map, plots.prototypes, plots.label_map, plots.server_loads):
        with pytest.raises(InputError, match="this result has no"):
            draw(model)
    with pytest.raises(InputError, match="not this DataFrame"):
        plots.sizes(X)
    with pytest.raises(InputError, match="from 0 to 2"):
        plots.centers(model, clusters=[3])
    assert dict(mpl.rcParams.items()) == before
    assert "n_clusters" in KMeans()._repr_mimebundle_()["text/html"]
