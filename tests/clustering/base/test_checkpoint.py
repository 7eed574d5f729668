import numpy as np
import pytest

from shoalkit import InputError, KMeans
from shoalkit.clustering.base import checkpoint
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.workflows.demo import mixture

X = mixture(3000, 6)


def model(path=None, **settings):
    return KMeans(12, **{"tol": 0, "max_iter": 8, "random_state": 0, **settings}, checkpoint=path)


@pytest.mark.parametrize(("stage", "saves"), [("search", 1), ("search", 2), ("passes", 1)])
@pytest.mark.parametrize("seed", [0, None])
def test_a_fit_resumes_where_it_stopped(tmp_path, monkeypatch, stage, saves, seed):
    path, put, stages = tmp_path / "fit", Checkpoint.put, []
    monkeypatch.setattr(checkpoint, "MIN_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_WRITING_SHARE", np.inf)

    def put_then_stop(self, name, **arrays):
        put(self, name, **arrays)
        if self.about:
            stages.append(name)
            if name == stage and stages.count(stage) == saves:
                raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "put", put_then_stop)
    with pytest.raises(KeyboardInterrupt):
        model(path, effort=3, random_state=seed).fit(X)
    assert Checkpoint(path).get(stage)
    resumed = model(path, effort=3, random_state=seed).fit(X)
    assert stages.count("passes") == resumed.n_iter_  # none was made twice
    expected = model(effort=3, random_state=resumed.seed_).fit(X)
    np.testing.assert_array_equal(resumed.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(resumed.labels_, expected.labels_)


def test_another_run_is_refused_with_the_reason(tmp_path):
    model(path := tmp_path / "fit").fit(X)
    with pytest.raises(InputError, match=r"max_iter was 8 and is now 9.*--restart"):
        model(path, max_iter=9).fit(X)
    changed = X.copy()
    changed[1234, 3] += 0.01
    with pytest.raises(InputError, match="the data has changed"):
        model(path).fit(changed)


def test_a_fit_without_progress_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="cannot make 12 clusters"):
        model(tmp_path / "fit").fit(X[:5])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_damaged_file_is_named_and_kept(tmp_path, share):
    model(path := tmp_path / "fit").fit(X)
    path.write_bytes(damaged := path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="not a readable checkpoint"):
        model(path).fit(X)
    assert path.read_bytes() == damaged


def test_only_the_first_failure_to_write_ends_the_fit(tmp_path):
    with pytest.raises(InputError, match="cannot write the checkpoint"):
        model(tmp_path / "no" / "fit").fit(X)
    model(path := tmp_path / "fit").fit(X)
    (tmp_path / "fit.draft").mkdir()
    with pytest.warns(UserWarning, match="the previous one stays"):
        model(path).fit(X)
