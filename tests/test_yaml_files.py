import pytest

from shoalkit import InputError
from shoalkit.cluster_configs.settings import load_site
from shoalkit.yaml_files import read_yaml

DOUBLING = "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
DEEPENING = "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(5000))


@pytest.mark.parametrize("read", [read_yaml, load_site])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 50_000 + "]" * 50_000, "line 1: .* at most 50 deep"),
        ("- " * 50_000 + "a", "at most 50 deep"),
        ("a: &a [*a]", "at most 50 deep"),
        ("a0: &a0 x\n" + DEEPENING, "at most 50 deep"),
        ("a0: &a0 x\n" + DOUBLING, "over 4 MiB"),
        ("#" * (2**22 + 1), "at most 4 MiB"),
    ],
    ids=["brackets", "dashes", "a loop", "nested aliases", "doubling aliases", "size"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, read, text, message):
    (path := tmp_path / "site.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"site\.yaml.*{message}"):
        read(path)


def test_aliases_and_merge_keys_work(tmp_path):
    text = "jobqueue:\n  slurm:\n    <<: {walltime: 12:00:00, cores: &n 4}\n    jobs: *n\n"
    (path := tmp_path / "site.yaml").write_text(text)
    assert [load_site(path)[key] for key in ("walltime", "cores", "jobs")] == [43200, 4, 4]
