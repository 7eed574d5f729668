"""Finding the scheduler, among servers of our own on loopback."""

import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from distributed import Security

from shoalkit import InputError
from shoalkit.cluster_configs import route
from shoalkit.cluster_configs.network import scheduler_options
from shoalkit.cluster_configs.start import resolve


def keys(name):
    security = Security.temporary()
    Path(f"{name}.pem").write_text(security.tls_worker_cert)
    Path(f"{name}.key").write_text(security.tls_worker_key)
    return f"{name}.pem", f"{name}.key"


@pytest.fixture
def server():
    def serve(listener, context):
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                with suppress(OSError), connection:
                    context.wrap_socket(connection, server_side=True).close()

    def start(files=None, listening=True):
        """Without key files it accepts connections and stays silent."""
        listener = stack.enter_context(socket.socket())
        listener.bind(("127.0.0.1", 0))
        if listening:
            listener.listen()
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
        if files:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*files)
            threading.Thread(target=serve, args=(listener, context), daemon=True).start()
        return f"tls://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield start


def test_the_first_address_with_our_scheduler_behind_it_is_chosen(server, monkeypatch):
    ours = keys("ours")
    closed, stranger, silent = server(listening=False), server(keys("theirs")), server()
    first, second = server(ours), server(ours)
    monkeypatch.setattr(route, "PREFERENCE_SECONDS", 60)
    assert route.choose(*ours, closed, stranger, first, second) == first
    monkeypatch.setattr(route, "PREFERENCE_SECONDS", 0.05)
    assert route.choose(*ours, silent, second) == second
    with pytest.raises(ConnectionError, match=r"refused\n.*certificate verify failed"):
        route.choose(*ours, closed, stranger)


def test_where_the_scheduler_listens(monkeypatch):
    have = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "10.0.0.9", "ib1": "10.1.0.9"}
    have |= {"down0": "10.2.0.9"}
    entries = {n: [SimpleNamespace(family=socket.AF_INET, address=a)] for n, a in have.items()}
    links = {name: SimpleNamespace(isup=name != "down0", speed=0) for name in have}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: links)
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "10.0.0.9")

    def listens(kind="slurm", **options):
        found = scheduler_options(resolve(kind, **options), False)
        assert found["dashboard_address"].startswith("127.0.0.1:")
        return found.get("host") or found.get("interface")

    assert listens() == listens(interface="ib0") == ["10.1.0.9", "10.0.0.9", "172.17.0.1"]
    assert listens(interface="eth0") == "eth0"
    assert listens("local") is None  # Dask's default for it is loopback
    with pytest.raises(InputError, match="no interface 'ib9'"):
        listens(scheduler_options={"interface": "ib9"})
