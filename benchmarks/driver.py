"""What passes cost the driver as workers are added, and what slow links cost a fit."""

import argparse
import multiprocessing
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from operator import add
from queue import SimpleQueue

import dask.array as da
import numpy as np
import psutil
from distributed import Nanny

from benchmarks.common import header, mixture, row
from shoalkit import open_cluster
from shoalkit.runtime.start import start_runtime


def cost_of_a_pass(runtime, centers, sums_shape, passes):
    """This process's median CPU seconds and bytes. It hosts the scheduler too."""

    def spent():
        traffic = psutil.Process().io_counters()
        return np.array([time.process_time(), traffic.read_chars + traffic.write_chars])

    costs = []
    for _ in range(passes + 1):
        before = spent()
        runtime.reduce("sums", lambda block: np.full(sums_shape, centers[0, 0]), np.add)
        costs.append(spent() - before)
    return np.median(costs[1:], axis=0)


def load(worker_counts):
    """Passes that carry Lloyd's messages and do no other work."""
    columns = "k=8, d=28 (ms)", "k=4,096, d=384 (ms)", "the same (MB)"
    header("The driver's CPU time and traffic a pass", "workers", *columns)
    for n in worker_counts:
        with open_cluster("local", threads=n, processes=n) as client:
            client.wait_for_workers(n)
            with start_runtime(da.ones((2_000_000, 1), chunks=125_000)) as runtime:
                while len(runtime.busy) < min(n, runtime.n_blocks):
                    runtime.expect(1000)
                    runtime.reduce("start", lambda block: time.sleep(0.05) or 1, add)
                small, _ = cost_of_a_pass(runtime, np.ones((8, 32)), (2, 8, 40), 30)
                seconds, traffic = cost_of_a_pass(runtime, np.ones((4096, 384)), (2, 4096, 392), 5)
            row(n, 1e3 * small, 1e3 * seconds, traffic / 1e6)


def _proxy(listeners, delay):
    """Forward each listening socket to its loopback port, `delay` seconds late each way."""

    def start(function, *arguments):
        threading.Thread(target=function, args=arguments, daemon=True).start()

    def receive(source, queue):
        with suppress(OSError):
            while data := source.recv(2**20):
                queue.put((time.perf_counter() + delay.value, data))
        queue.put(None)

    def send(queue, target):
        with suppress(OSError):
            for due, data in iter(queue.get, None):
                time.sleep(max(due - time.perf_counter(), 0))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept(listener, port):
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, target in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                start(receive, source, queue := SimpleQueue())
                start(send, queue, target)

    for listener, port in listeners:
        start(accept, listener, port)
    threading.Event().wait()


def latency(sizes, repeats):
    """Two workers that reach the scheduler, and are reached, only through the proxy."""
    # Workers import this module too, and `load` starts many.
    from benchmarks.on_dask import in_turns, on_workers
    from shoalkit import KMeans

    context = multiprocessing.get_context("spawn")
    delay = context.RawValue("d", 0)
    with open_cluster("local", threads=1) as client, ExitStack() as stack:
        client.retire_workers(list(client.nthreads()))
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(5)]
        ports = [server.getsockname()[1] for server in servers]
        for server in servers[3:]:  # these only found free ports for the workers
            server.close()
        targets = [int(client.scheduler.address.rpartition(":")[2]), *ports[3:]]
        listeners = list(zip(servers, targets, strict=False))
        (proxy := context.Process(target=_proxy, args=(listeners, delay), daemon=True)).start()
        stack.callback(proxy.kill)

        async def start_worker(port, contact):
            scheduler, contact = (f"tls://127.0.0.1:{number}" for number in (ports[0], contact))
            places = {"worker_port": port, "contact_address": contact, "host": "127.0.0.1"}
            options = {"dashboard_address": "127.0.0.1:0", "memory_limit": 0, "silence_logs": 40}
            return await Nanny(scheduler, nthreads=1, security=client.security, **places, **options)

        for port, contact in zip(ports[3:], ports[1:3], strict=True):
            stack.callback(client.sync, client.sync(start_worker, port, contact).close)

        def fit(rows, k, seconds, seed):
            delay.value = seconds
            return KMeans(k, random_state=seed).fit(rows)

        title = "Seconds for a default fit, with 2 ms of delay each way on every link"
        header(title, "rows", "k", "no delay", "delay", "ratio")
        for n in sizes:
            with tempfile.TemporaryDirectory() as folder:
                rows = on_workers(mixture(n, 28), folder)
                for k in (8, 64):
                    fit(rows, k, 0, repeats)
                    fits = [partial(fit, rows, k, seconds) for seconds in (0, 0.002)]
                    (near, _), (far, _) = in_turns(fits, repeats)
                    row(f"{n:,}", k, near, far, far / near)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="*", default=[2, 16])
    parser.add_argument("--rows", type=int, nargs="*", default=[2_000_000, 11_000_000])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if options.workers:
        load(options.workers)
    if options.rows:
        latency(options.rows, options.repeats)


if __name__ == "__main__":
    main()
