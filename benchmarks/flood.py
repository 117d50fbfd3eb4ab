"""How quickly /livez and /metrics answer under the worst load that the limits allow.

    python -m benchmarks.flood [--only WORD] [--seconds N] -- serve --model MODEL [FLAG ...]

Any command that takes `--listen` will do. Each load gets a new process, under a cap on memory.
In brackets is the CPU time that the server used during a wait, which a busy machine does not swell.
"""

import argparse
import asyncio
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from benchmarks.serving import cpu_seconds
from benchmarks.streams import print_head, print_row
from streamdp.limits import MAX_BODY_BYTES
from tests.memory import cap, megabytes
from tests.support import STREAMDP, free_port, http, wait_for


def post(body: bytes) -> bytes:
    head = b"POST /v1/predict HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


def get(path: bytes) -> bytes:
    return b"GET %b HTTP/1.1\r\nHost: h\r\n\r\n" % path


def array(item: bytes, count: int) -> bytes:
    return b"[%b]" % b",".join([item] * count)


WIDE = json.dumps({f"{n:x}": n % 9 for n in range(1800)}, separators=",:").encode()
LISTS = b'{"a":%b}' % array(b"[]", 340_000)
# A request, the number of clients, and whether they read their answers.
LOADS = {
    "5,400 empty records, unread": (post(array(b"{}", 5400)), 300, False),
    "5,400 empty records": (post(array(b"{}", 5400)), 300, True),
    "10,000 empty records, unread": (post(array(b"{}", 10_000).ljust(MAX_BODY_BYTES)), 130, False),
    "50 empty records": (post(array(b"{}", 50)), 500, True),
    "One record of 1,800 names": (post(WIDE), 500, True),
    "Four records of 1 MB": (post(array(LISTS, 4)), 130, True),
    "A million NaN": (post(array(b"NaN", 1_000_000)), 130, True),
    "/metrics": (get(b"/metrics"), 500, True),
    "/v1/model, unread": (get(b"/v1/model"), 500, False),
    "/v1/privacy": (get(b"/v1/privacy"), 500, True),
}


async def client(port: int, request: bytes, reads: bool) -> None:
    """It sends each request without waiting for the last one's answer."""

    async def send() -> None:
        with suppress(OSError):
            while not writer.is_closing():
                for start in range(0, len(request), 1 << 16):
                    writer.write(request[start : start + (1 << 16)])
                    await writer.drain()
                await asyncio.sleep(0.05)

    async def receive() -> None:
        with suppress(OSError):
            while reads and await reader.read(1 << 16):
                pass

    while True:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            await asyncio.gather(send(), receive())
        finally:
            writer.transport.abort()


async def flood(port: int, request: bytes, clients: int, reads: bool, seconds: float) -> None:
    tasks = [asyncio.create_task(client(port, request, reads)) for _ in range(clients)]
    await asyncio.wait(tasks, timeout=seconds)


def slowest(port: int, pid: int, path: str, seconds: float) -> str:
    waits, end = [], time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        used = cpu_seconds(pid)
        if http(port, path)[0] != 200:
            return "no answer"
        waits.append((time.monotonic() - began, cpu_seconds(pid) - used))
        time.sleep(0.1)
    return "{:.2f} ({:.2f})".format(*map(max, zip(*waits, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="+")
    parser.add_argument("--only", default="", help="a part of a load's title")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--megabytes", type=int, default=1024)
    options = parser.parse_args()
    print_head("Load", "Clients", "Slowest /livez, s", "Slowest /metrics, s", "Peak MB")
    for title, load in LOADS.items():
        if options.only not in title:
            continue
        command = [*STREAMDP, *options.command, "--listen", str(port := free_port())]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **quiet) as server, ThreadPoolExecutor() as pool:
            try:
                cap(server.pid, options.megabytes)
                wait_for(lambda port=port: http(port, "/readyz")[0] == 200)
                paths = "/livez", "/metrics"
                probes = [
                    pool.submit(slowest, port, server.pid, path, options.seconds) for path in paths
                ]
                asyncio.run(flood(port, *load, options.seconds))
                waits = [probe.result() for probe in probes]
                print_row(title, str(load[1]), *waits, f"{megabytes(server.pid, 'VmHWM'):,.0f}")
            finally:
                server.kill()


if __name__ == "__main__":
    main()
