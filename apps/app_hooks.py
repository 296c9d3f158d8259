"""``panel serve`` listens on every interface, so unauthorized requests are rejected early."""

from tornado.httputil import HTTPServerRequest
from tornado.web import HTTPError

from galviz.dashboards.auth import ACCESS_DENIED_MESSAGE, is_authorized


def process_request(request: HTTPServerRequest) -> dict[str, str]:
    if not is_authorized(request):
        raise HTTPError(403, reason=ACCESS_DENIED_MESSAGE)
    return {}
