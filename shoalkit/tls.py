"""A repair to Dask's TLS. Batch jobs preload a copy of this file, so it imports nothing of ours."""

from functools import cache
from typing import Any


@cache
def contain_tls_errors() -> None:
    """Keep a lost peer from breaking every other TLS connection of this process.

    A write to a dead peer leaves its error in OpenSSL's queue for the thread, and Python then
    raises it for reads on healthy sockets too (https://github.com/python/cpython/issues/148594).
    Tornado closes the dead stream at once, so that is where the queue is emptied.
    """
    import ssl

    from tornado.iostream import SSLIOStream

    close, context = SSLIOStream.close_fd, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_and_clear(stream: SSLIOStream) -> None:
        close(stream)
        # Python has no call for this, but does it whenever it makes a connection object.
        context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost")

    SSLIOStream.close_fd = close_and_clear  # type: ignore[method-assign, assignment]


def dask_setup(server: Any) -> None:
    contain_tls_errors()
