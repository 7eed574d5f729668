import runpy
import shutil
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--site", action="store_true", help="start private SLURM and OpenPBS sites")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets that is kept beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def example_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    runpy.run_path(str(Path(__file__).with_name("doc_files.py")))["write_files"](folder)
    return folder


@pytest.fixture
def example_folder(example_files, tmp_path):
    """A scratch folder with examples/batch/ and the files that examples may read."""
    for source in (example_files, Path(__file__).parents[1] / "examples" / "batch"):
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    return tmp_path
