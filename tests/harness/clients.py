"""Calls a process's ports as another program would."""

import socket
import urllib.error
import urllib.request

from harness.processes import PATIENCE_SECONDS

_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


def http_get(address, path):
    """Returns the status and the page."""
    try:
        with _WITHOUT_PROXY.open(f"http://{address}{path}", timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, ""


def metrics_page(address):
    status, page = http_get(address, "/metrics")
    assert status == 200
    return page
