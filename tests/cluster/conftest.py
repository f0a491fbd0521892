from contextlib import ExitStack

import pytest

from tests.cluster.machines import Cluster, obstacle


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head and two workers of two CPUs each. A test that kills a worker adds another."""
    if reason := obstacle():
        pytest.skip(reason)
    with ExitStack() as cleanup:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), cleanup)
        cluster.add_worker()
        cluster.add_worker()
        yield cluster
