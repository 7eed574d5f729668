"""Where a scheduler listens, and what it serves."""

import socket
from contextlib import suppress
from typing import Any

import dask
import psutil

from shoalkit.cluster_configs.settings import Site
from shoalkit.errors import InputError

# How Linux names InfiniBand, Omni-Path, Slingshot and Aries interfaces.
FAST_INTERFACES = ("ib", "opa", "hsn", "ipogif")
DASHBOARD_ROUTES = ["distributed.http.scheduler.info", "distributed.http.statics"]


def host_addresses() -> list[str]:
    """This host's IPv4 addresses, in the order in which workers should prefer them.

    Fast networks come first, then the address of the host's name, which other nodes are likeliest
    to reach. That matters to a worker on this very host, for which every address works.
    """
    named = None
    with suppress(OSError):
        named = socket.gethostbyname(socket.gethostname())
    links = psutil.net_if_stats()
    ranked = sorted(
        (not name.startswith(FAST_INTERFACES), entry.address != named, -link.speed, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        if (link := links.get(name.partition(":")[0])) and link.isup
        for entry in entries
        if entry.family == socket.AF_INET and not entry.address.startswith("127.")
    )
    return list(dict.fromkeys(address for *_, address in ranked)) or ["127.0.0.1"]


def scheduler_options(site: Site, dashboard: bool) -> dict[str, Any]:
    """Keyword arguments for Dask's scheduler."""
    options, present = {"port": 0, **(site["scheduler-options"] or {})}, psutil.net_if_addrs()
    if options.get("interface") not in (None, *present):
        raise InputError(
            f"scheduler-options: this host has no interface {options['interface']!r}, "
            f"only {', '.join(present)}"
        )
    if site.kind != "local" and not (options.get("host") or options.get("interface")):
        # `interface` names the workers' network, which this host may call something else.
        shared = site["interface"] in present
        options |= {"interface": site["interface"]} if shared else {"host": host_addresses()}
    # Dask always opens this port; without the dashboard it serves nothing.
    port = str(options.get("dashboard_address") or 0).rpartition(":")[2] if dashboard else 0
    return options | {"dashboard": dashboard, "dashboard_address": f"127.0.0.1:{port}"}


def http_routes(dashboard: bool) -> dask.config.set:
    """While this is entered, new schedulers and workers serve no more than the dashboard."""
    return dask.config.set(
        {
            "distributed.scheduler.http.routes": list(DASHBOARD_ROUTES) if dashboard else [],
            "distributed.worker.http.routes": [],
        }
    )
