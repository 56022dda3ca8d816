"""A TCP port forwarder, as NAT or a proxy would be: forwarder.py [HOST:]PORT=HOST:PORT...

SIGUSR1 resets every connection, losing what it has read but not passed on, and prints how many there were.
SIGUSR2 prints the bytes that it has passed on.
"""

import asyncio
import collections
import contextlib
import functools
import signal
import socket
import struct
import sys

writers = set()
totals = collections.Counter()


async def pump(reader, writer):
    writers.add(writer)
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            totals["bytes"] += len(data)
            writer.write(data)
            await writer.drain()
    writers.discard(writer)
    writer.close()


async def relay(target, near_reader, near_writer):
    try:
        far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
    except OSError:
        near_writer.close()
        return
    await asyncio.gather(pump(near_reader, far_writer), pump(far_reader, near_writer))


def reset_all():
    for writer in writers:
        with contextlib.suppress(OSError):
            writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
        writer.transport.abort()
    print(len(writers) // 2, flush=True)


async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, reset_all)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, lambda: print(totals["bytes"], flush=True))
    for route in sys.argv[1:]:
        source, target = route.split("=")
        host, _, port = source.rpartition(":")
        await asyncio.start_server(functools.partial(relay, target), host or "0.0.0.0", int(port))
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
