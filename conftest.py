"""The examples in docstrings run in an empty folder, since some of them write files."""

import pytest


@pytest.fixture(autouse=True)
def _doctest_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
