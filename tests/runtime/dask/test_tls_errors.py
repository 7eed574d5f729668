import asyncio

import pytest
from distributed import Security
from distributed.comm import CommClosedError, connect, listen

from shoalkit.tls import contain_tls_errors


def test_a_write_to_a_dead_peer_leaves_other_connections_whole():
    async def scenario():
        security, accepted = Security.temporary(), asyncio.Queue()
        options = security.get_connection_args("client")
        async with listen(
            "tls://127.0.0.1", accepted.put, **security.get_listen_args("worker")
        ) as server:
            doomed, peer = await connect(server.contact_address, **options), await accepted.get()
            healthy, other = await connect(server.contact_address, **options), await accepted.get()
            peer.abort()
            with pytest.raises(CommClosedError):
                for _ in range(100):
                    await doomed.write("anyone there?")
            reading = asyncio.create_task(healthy.read())
            await asyncio.sleep(0.05)
            await other.write("still here")
            assert await reading == "still here"
            for comm in (doomed, healthy, other):
                comm.abort()

    contain_tls_errors()
    asyncio.run(scenario())
