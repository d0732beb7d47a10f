"""No mock speaks TLS, and reading the certificates for each HTTP client would take most of a test's time."""

import ssl

import pytest


@pytest.fixture(autouse=True)
def no_certificates(request, monkeypatch):
    if not request.node.get_closest_marker("download"):
        monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args, **options: None)
