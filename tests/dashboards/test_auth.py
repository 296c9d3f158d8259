from types import SimpleNamespace

import panel as pn
import pytest
from tornado.httputil import HTTPHeaders, HTTPServerRequest, RequestStartLine

from galviz.dashboards.auth import is_authorized


def create_request(address, **headers):
    connection = SimpleNamespace(context=SimpleNamespace(remote_ip=address))
    headers = HTTPHeaders(
        {"Host": "localhost:5006"}
        | {name.replace("_", "-"): value for name, value in headers.items()}
    )
    return HTTPServerRequest(
        start_line=RequestStartLine("GET", "/apps", "HTTP/1.1"),
        headers=headers,
        connection=connection,
    )


REMOTE_REQUESTS = [
    create_request("203.0.113.9"),
    create_request("::ffff:203.0.113.9"),
    create_request("127.0.0.1", X_Forwarded_For="127.0.0.1"),
    create_request("127.0.0.1", Forwarded="for=203.0.113.9"),
    create_request("127.0.0.1", X_Real_IP="127.0.0.1"),
    create_request("127.0.0.1", Host="galviz.example"),
]


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_a_loopback_client_is_authorized(address):
    assert is_authorized(create_request(address))


@pytest.mark.parametrize("remote_request", REMOTE_REQUESTS)
def test_a_remote_client_needs_panel_authentication(remote_request):
    assert not is_authorized(remote_request)
    with pn.config.set(basic_auth="password"):
        assert is_authorized(remote_request)
        with pn.config.set(oauth_optional=True):
            assert not is_authorized(remote_request)
