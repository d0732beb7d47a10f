"""Keeps a test on loopback: any other address is refused before it is looked up or connected to.

conftest.py imports this, and puts its folder on PYTHONPATH, so that each Python which a test starts does too. Every
refusal is also written to a file, since the code under test may catch the error.
"""

import ipaddress
import os
import socket

REFUSALS, ALLOWED = "TESTS_NETWORK_REFUSALS", "TESTS_NETWORK_ALLOWED"  # names of environment variables


class NetworkRefusedError(RuntimeError):
    pass


def is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def guard(owner, name, host_in):
    def guarded(*arguments, **options):
        host = host_in(*arguments, **options)
        if not is_local(host) and not os.environ.get(ALLOWED):
            if path := os.environ.get(REFUSALS):
                with open(path, "a") as file:
                    print(host, file=file)
            raise NetworkRefusedError(f"Tests stay on loopback, and {host!r} is not on it.")
        return guarded.real(*arguments, **options)

    guarded.real = getattr(owner, name)
    setattr(owner, name, guarded)


def last_address(sock, *arguments):
    return arguments[-1][0] if sock.family in (socket.AF_INET, socket.AF_INET6) else None


for name in ("connect", "connect_ex", "sendto"):
    guard(socket.socket, name, last_address)
for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
    guard(socket, name, lambda host, *arguments, **options: host)
socket.getfqdn = lambda name="": "localhost.localdomain"  # or smtplib asks DNS for our own name
