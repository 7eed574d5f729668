"""A physicist's and a biologist's jobs, each as one command and as a script without shoalkit."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from shoalkit.cli.commands import app

MAX_EXCESS = 1.01  # of our objective over the best of scikit-learn's 10 starts


@pytest.fixture
def run(shared_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, options):
        line = f"{options} --distances -o r.zarr --export r.csv --report r.html"
        path = str(shared_data / "wild" / name)
        summary = app(["kmeans", path, *shlex.split(line)], standalone_mode=False)
        return summary, xr.open_zarr("r.zarr").load(), pd.read_csv("r.csv")

    return run


def check_clusters(rows, exported, k, weights=None):
    """The labels are a fixed point of Lloyd's algorithm on these rows, and a good one."""
    labels, weights = exported["cluster"].values, np.ones(len(rows)) if weights is None else weights
    means = np.array([np.average(rows[labels == j], 0, weights[labels == j]) for j in range(k)])
    distances = np.linalg.norm(rows[:, None] - means, axis=2)
    assert (distances.argmin(axis=1) == labels).mean() > 0.99
    np.testing.assert_allclose(exported["distance"], distances.min(axis=1), rtol=0.02)
    theirs = KMeans(k, n_init=10, random_state=0).fit(rows, sample_weight=weights)
    assert weights @ distances.min(axis=1) ** 2 < MAX_EXCESS * theirs.inertia_
    return theirs.labels_


def test_top_pairs_with_cuts_leading_jets_and_signed_weights(run, shared_data):
    uproot, name = pytest.importorskip("uproot"), "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    summary, result, exported = run(
        name,
        "--columns Jet_pt[0],Jet_eta[0],Jet_mass[0],MET_pt --standardize -k 3 "
        "--where 'MET_pt > 20 and nJet >= 1 and abs(Jet_eta[0]) < 2.4' "
        "--weight genWeight --label nMuon --id event",
    )

    with uproot.open(shared_data / "wild" / name) as file:
        tree = file["Events"]
        events = pd.DataFrame(tree.arrays(["MET_pt", "genWeight", "nMuon", "event"], library="np"))
        for branch, jets in tree.arrays(["Jet_pt", "Jet_eta", "Jet_mass"], library="np").items():
            events[branch] = [jet[0] if len(jet) else np.nan for jet in jets]
    passed = (events["MET_pt"] > 20) & (events["Jet_eta"].abs() < 2.4)
    assert exported["event"].tolist() == events["event"].tolist()
    assert ((exported["cluster"] >= 0) == passed).all()
    assert (summary["n_filtered"], summary["n_skipped"]) == ((~passed).sum(), 0)

    events, exported = events[passed], exported[passed]
    rows = events[["Jet_pt", "Jet_eta", "Jet_mass", "MET_pt"]].to_numpy(float)
    weights = events["genWeight"].astype(float)
    assert (weights < 0).any()
    check_clusters(rows / rows.std(axis=0), exported, 3, weights.abs().values)
    yields = weights.groupby([exported["cluster"], events["nMuon"].astype(str)]).sum()
    yields = yields.unstack(fill_value=0)
    np.testing.assert_allclose(summary["yields"], yields.sum(axis=1), rtol=1e-6)
    fractions = result["class_fraction"].sel(known_class=list(yields))
    np.testing.assert_allclose(fractions, yields.div(yields.sum(axis=1), axis=0), atol=1e-6)
    nearest = exported.groupby("cluster")["distance"].idxmin()
    assert summary["exemplar_ids"] == events["event"][nearest].tolist()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_cell_types_from_anndata(run, shared_data):
    anndata, name = pytest.importorskip("anndata"), "10x_pbmc68k_reduced.h5ad"
    summary, result, exported = run(name, "--label bulk_labels --pca 20 -k 8")

    cells = anndata.read_h5ad(shared_data / "wild" / name)
    pca = PCA(20, svd_solver="full").fit(cells.X.astype(float))
    explained = pca.explained_variance_ratio_
    np.testing.assert_allclose(result["explained_variance_ratio"], explained, rtol=1e-4)
    theirs = check_clusters(pca.transform(cells.X), exported, 8)
    types = cells.obs["bulk_labels"].to_numpy(str)
    ari = adjusted_rand_score(types, exported["cluster"])
    assert summary["agreement"]["ari"] == pytest.approx(ari)
    assert ari > adjusted_rand_score(types, theirs) - 0.1
    counts = pd.crosstab(exported["cluster"], types)
    np.testing.assert_array_equal(result["class_rows"].sel(known_class=list(counts)), counts)
    assert summary["exemplar_ids"] == cells.obs_names[summary["exemplars"]].tolist()
    assert all(
        f'id="{plot}"' in Path("r.html").read_text("utf-8") for plot in ("classes", "components")
    )


def test_10x_counts_by_cosine_and_pca(run, shared_data):
    h5py, name = pytest.importorskip("h5py"), "filtered_feature_bc_matrix.h5"
    summary, _, exported = run(name, "--metric cosine --pca 20 -k 5")

    with h5py.File(shared_data / "wild" / name) as file:
        matrix = file["matrix"]
        parts = tuple(matrix[part][:] for part in ("data", "indices", "indptr"))
        counts = sparse.csr_array(parts, tuple(matrix["shape"][:][::-1])).toarray()
        assert exported.iloc[:, 0].tolist() == matrix["barcodes"].asstr()[:].tolist()
    filled = counts.any(axis=1)
    assert ((exported["cluster"] >= 0) == filled).all()
    pca = PCA(20, svd_solver="full")
    rows = pca.fit_transform(normalize(counts[filled].astype(float)))
    assert summary["explained_variance"] == pytest.approx(pca.explained_variance_ratio_.sum(), 1e-4)
    check_clusters(rows, exported[filled], 5)
