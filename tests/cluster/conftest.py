"""A head and two workers, each in a network namespace of its own."""

import pytest

from tests.cluster.network import cluster_of_namespaces, namespaces_available


@pytest.fixture(scope="module")
def cluster():
    if not namespaces_available():
        pytest.skip("network namespaces need root and iproute2")
    with cluster_of_namespaces() as running:
        yield running
