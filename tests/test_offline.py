"""The guard that keeps tests on loopback. What it guards is replaced first, so nothing is sent even if it fails."""

import socket
import subprocess
import sys

import pytest

from tests.offline.sitecustomize import ALLOWED, NetworkRefusedError

OUTSIDE = ["192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1", "outside.invalid", b"outside.invalid", "localhost.invalid"]
LOOKUPS = ["getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"]


@pytest.fixture
def reached(monkeypatch):
    """The calls that got past the guard."""
    calls, methods = [], [socket.socket.connect, socket.socket.connect_ex, socket.socket.sendto]
    for guarded in [*methods, *(getattr(socket, name) for name in LOOKUPS)]:
        monkeypatch.setattr(guarded, "real", lambda *arguments: calls.append(arguments))
    return calls


def attempts(sock, host):
    yield from (lambda name=name: getattr(socket, name)(host) for name in LOOKUPS)
    yield from (
        lambda: sock.connect((host, 9)),
        lambda: sock.connect_ex((host, 9)),
        lambda: sock.sendto(b"", (host, 9)),
    )


@pytest.mark.parametrize("host", OUTSIDE)
def test_another_host_is_refused_before_any_look_up_or_connection_and_is_noted(host, reached, refusals):
    with socket.socket() as sock:
        for attempt in attempts(sock, host):
            with pytest.raises(NetworkRefusedError):
                attempt()
    assert (reached, refusals.read_text().split()) == ([], [str(host)] * 7)
    refusals.write_text("")  # or this test would fail, as any other does


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.1", "::1", "localhost", "a declared download"])
def test_loopback_and_declared_downloads_pass(host, reached, monkeypatch):
    if host == "a declared download":
        monkeypatch.setenv(ALLOWED, "1")
    with socket.socket() as sock:
        for attempt in attempts(sock, host):
            attempt()
    assert len(reached) == 7


def test_a_python_that_a_test_starts_is_guarded_too(refusals):
    code = "import socket; socket.getaddrinfo.real = print; socket.getaddrinfo('outside.invalid', 80)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, refusals.read_text()) == ("", "outside.invalid\n")
    assert "NetworkRefusedError" in done.stderr
    refusals.write_text("")
