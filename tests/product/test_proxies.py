"""Which hosts bypass a proxy, as each client reads it. Other tests run whole scans behind one."""

import os
from urllib.request import proxy_bypass_environment

import httpx
import pytest
from requests.utils import should_bypass_proxies

from cansweep.common.proxies import bypassing
from tests.proxy import proxy_variables


def direct(url):
    """The one answer of requests, of urllib (which aiohttp and boto ask) and of httpx."""
    address = httpx.URL(url)
    with httpx.Client() as client:
        by_httpx = client._transport_for_url(address) is client._transport
    (answer,) = {
        should_bypass_proxies(url, None),
        bool(proxy_bypass_environment(address.host)),
        by_httpx,
    }
    return answer


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", proxy_variables(1))
    return os.environ


def test_loopback_the_cluster_and_the_users_exceptions_bypass_and_no_others(environment):
    assert not direct("http://127.0.0.1:8265")
    environment["NO_PROXY"] = "upper.invalid"
    environment |= bypassing("http://head:8265/", "10.77.0.1:6379", "fd00::2", "")
    ours = ["127.0.0.1", "localhost", "[::1]", "0.0.0.0", "head", "10.77.0.1", "[fd00::2]"]
    for host in (*ours, "intranet.invalid", "upper.invalid"):
        assert direct(f"http://{host}:8265/api"), host
        assert host.strip("[]") in environment["no_grpc_proxy"].split(",")
    assert not direct("https://tracking.invalid") and not direct("http://10.77.0.10")


def test_a_star_still_means_every_host(environment):
    environment["no_proxy"] = "*"
    environment |= bypassing("head")
    assert direct("https://tracking.invalid")
    assert {"127.0.0.1", "head"} <= set(environment["no_grpc_proxy"].split(","))
