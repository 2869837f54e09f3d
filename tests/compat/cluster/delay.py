"""A proxy that makes a near port seem far away."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from functools import partial

# Members listen on 127.0.0.1, and are dialled on the same port of this.
FAR_HOST = "127.0.0.2"


async def carry(reader, writer, round_trip):
    loop, packets = asyncio.get_running_loop(), asyncio.Queue()

    async def read():
        with suppress(OSError):
            while data := await reader.read(65536):
                packets.put_nowait((loop.time() + round_trip() / 2, data))
        packets.put_nowait((loop.time() + round_trip() / 2, b""))

    reading = asyncio.create_task(read())
    while True:
        due, data = await packets.get()
        await asyncio.sleep(due - loop.time())
        if not data or writer.is_closing():
            break
        writer.write(data)
    reading.cancel()
    writer.close()


def far_away(ports, seconds):
    return proxy(FAR_HOST, dict.fromkeys(ports, "127.0.0.1"), lambda *_: seconds)


@contextmanager
def proxy(host, targets, round_trip_between):
    """Listens on each port in `targets`, and dials the same port of the host that it gives."""

    async def connect(reader, writer):
        source, port = writer.get_extra_info("peername")[0], writer.get_extra_info("sockname")[1]
        round_trip = partial(round_trip_between, source, targets[port])
        # TCP's own handshake takes a round trip.
        await asyncio.sleep(round_trip())
        try:
            back, there = await asyncio.open_connection(targets[port], port)
        except OSError:
            return writer.close()
        await asyncio.gather(carry(reader, there, round_trip), carry(back, writer, round_trip))

    async def serve():
        servers = [await asyncio.start_server(connect, host, port) for port in targets]
        listening.set()
        await asyncio.to_thread(done.wait)
        for server in servers:
            server.close()

    listening, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        assert listening.wait(10)
        yield
    finally:
        done.set()
        thread.join()
