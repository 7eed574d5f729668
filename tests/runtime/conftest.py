import pytest

from shoalkit import open_cluster


@pytest.fixture(scope="module")
def client():
    """Two one-thread worker processes."""
    with open_cluster("local", threads=2, memory="4GB") as client:
        yield client
