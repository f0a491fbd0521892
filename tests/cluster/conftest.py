from contextlib import ExitStack

import pytest

from tests.cluster.machines import Cluster, obstacle


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head, and no worker yet."""
    if reason := obstacle():
        pytest.skip(reason)
    with ExitStack() as cleanup:
        yield Cluster(tmp_path_factory.mktemp("cluster"), cleanup)
