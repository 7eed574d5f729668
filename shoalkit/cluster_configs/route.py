"""Find the address at which a compute node reaches the scheduler.

A job runs a copy of this file before its workers, with the run's certificate, its key and the
scheduler's addresses, best first. It prints the one to use. Dask then lets the workers listen on
the interface that leads there. Only the standard library is used, so this takes milliseconds.
"""

import socket
import ssl
import sys
import threading
import time
from urllib.parse import urlsplit

CONNECT_TIMEOUT_SECONDS = 10  # Linux sends four requests in this time; a firewall answers none
HANDSHAKE_TIMEOUT_SECONDS = 30  # longer, since the scheduler shares a process with the fit
PREFERENCE_SECONDS = 1.5  # the wait for a better address: time for one lost request to be repeated
NO_ROUTE = "no route to the scheduler"


def failure(address: str, certificate: str, key: str) -> str:
    """Why no server of this run answers at `address`, or "" if one does."""
    # The certificate tells our server from another host with the same private address.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    try:
        context.load_verify_locations(certificate)
        context.load_cert_chain(certificate, key)
        url = urlsplit(address if "//" in address else f"//{address}")
        with socket.create_connection((url.hostname, url.port or 0), CONNECT_TIMEOUT_SECONDS) as s:
            s.settimeout(HANDSHAKE_TIMEOUT_SECONDS)
            context.wrap_socket(s).close()
    except (OSError, ValueError) as error:
        return str(error) or repr(error)
    return ""


def choose(certificate: str, key: str, *addresses: str) -> str:
    """The first address that works. All are tried at once; ConnectionError if none does."""
    failures: dict[str, str] = {}

    def attempt(address: str) -> None:
        failures[address] = failure(address, certificate, key)

    for address in addresses:
        threading.Thread(target=attempt, args=[address], daemon=True).start()
    deadline = float("inf")
    while hopeful := [address for address in addresses if not failures.get(address)]:
        if working := [address for address in hopeful if failures.get(address) == ""]:
            deadline = min(deadline, time.monotonic() + PREFERENCE_SECONDS)
            if working[0] == hopeful[0] or time.monotonic() > deadline:
                return working[0]
        time.sleep(0.01)
    raise ConnectionError("\n".join(f"{address}: {failures[address]}" for address in addresses))


if __name__ == "__main__":
    try:
        print(choose(*sys.argv[1:]))
    except ConnectionError as error:
        sys.exit(f"{error}\n{socket.gethostname()} has {NO_ROUTE}")
