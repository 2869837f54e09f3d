"""A loopback proxy that makes a near port seem far away."""

import asyncio
import threading
from contextlib import contextmanager, suppress

# Members listen on 127.0.0.1, and are dialled on the same port of this.
FAR_HOST = "127.0.0.2"


async def carry(reader, writer, delay):
    loop, packets = asyncio.get_running_loop(), asyncio.Queue()

    async def read():
        with suppress(OSError):
            while data := await reader.read(65536):
                packets.put_nowait((loop.time() + delay, data))
        packets.put_nowait((loop.time() + delay, b""))

    reading = asyncio.create_task(read())
    while True:
        due, data = await packets.get()
        await asyncio.sleep(due - loop.time())
        if not data or writer.is_closing():
            break
        writer.write(data)
    reading.cancel()
    writer.close()


@contextmanager
def far_away(ports, round_trip):
    async def connect(reader, writer):
        # TCP's own handshake takes a round trip.
        await asyncio.sleep(round_trip)
        try:
            back, there = await asyncio.open_connection(
                "127.0.0.1", writer.get_extra_info("sockname")[1]
            )
        except OSError:
            return writer.close()
        await asyncio.gather(
            carry(reader, there, round_trip / 2), carry(back, writer, round_trip / 2)
        )

    async def serve():
        servers = [await asyncio.start_server(connect, FAR_HOST, port) for port in ports]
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
