"""Single-record requests for each CPU-second of the server: `serve` beside release 1.0.0.

    python -m benchmarks.serving STREAMS [NAME ...]

STREAMS is a folder of NAME.train.csv and NAME.test.csv, or .jsonl, whose label is `label`. Each
side learns its own model from the same records, with its defaults. The release is taken from git,
and its daemon answers while its input is quiet. CPU time is read from /proc, so this needs Linux.
"""

import argparse
import http.client
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.streams import print_head, print_row, read_records, write_jsonl
from tests.support import STREAMDP, free_port, served_model, wait_for

RELEASE = "48ef2ed"
ROOT = Path(__file__).parents[1]
TRAINING_RECORDS = 50_000
# Clients at once, and whether each keeps its connection.
LOADS = {"8 clients": (8, True), "1 client": (1, True), "a connection each": (1, False)}


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def listening(folder: Path, *arguments: object, feed: bytes = b"") -> Iterator[tuple[int, int]]:
    """The port and the process id of the streamdp in `folder`, once it has used all of `feed`."""
    port = free_port()
    command = [*STREAMDP, *map(str, arguments), "--listen", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=folder, bufsize=0, **quiet) as server:
        try:
            server.stdin.write(feed)
            wait_for(lambda: served_model(port).get("records", -1) >= feed.count(b"\n"))
            yield port, server.pid
        finally:
            server.kill()


def rate(server: tuple[int, int], bodies: list[bytes], clients: int, keeps: bool) -> float:
    port, pid = server

    def send(share: list[bytes]) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for body in share:
                connection.request("POST", "/v1/predict", body)
                response = connection.getresponse()
                if b"probabilities" not in response.read():
                    raise RuntimeError(f"a request got {response.status}")
                if not keeps:
                    connection.close()

    before = cpu_seconds(pid)
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, [bodies[first::clients] for first in range(clients)]))
    return len(bodies) / (cpu_seconds(pid) - before)


def compare(streams: Path, name: str, folder: Path, requests: int, rounds: int) -> None:
    (train,), (test,) = streams.glob(f"{name}.train.*"), streams.glob(f"{name}.test.*")
    records = list(islice(read_records(train), TRAINING_RECORDS))
    path, model = write_jsonl(folder / "train.jsonl", records), folder / "model.json"
    classes = ",".join(sorted({str(record["label"]) for record in records}))
    learn = ["run", "--epsilon", "3", "--label", "label", "--classes", classes]
    trained = subprocess.run([*STREAMDP, *learn, path], capture_output=True, check=True, cwd=ROOT)
    model.write_bytes(trained.stdout)
    encoder = json.loads(trained.stdout)["encoder"]
    kinds = ", ".join(kind for kind, fields in encoder.items() if fields and type(fields) is list)
    print(f"{name}: {kinds}", file=sys.stderr)
    unlabelled = ({k: v for k, v in r.items() if k != "label"} for r in read_records(test))
    bodies = [json.dumps(record).encode() for record in islice(cycle(unlabelled), requests)]
    with (
        listening(folder / "release", *learn, "--flush-after", 0.5, feed=path.read_bytes()) as old,
        listening(ROOT, "serve", "--model", model) as new,
    ):
        for load, shape in LOADS.items():
            # By turns, so that both meet the same load on the machine.
            pairs = [[rate(side, bodies, *shape) for side in (old, new)] for _ in range(rounds)]
            before, now = map(median, zip(*pairs, strict=True))
            print_row(name, load, f"{before:,.0f}", f"{now:,.0f}", f"{now / before:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path)
    parser.add_argument("names", nargs="*", default=["adult", "payments", "sms", "letter"])
    parser.add_argument("--requests", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(Path(scratch) / "release", filter="data")
        print_head("Stream", "Load", "Release 1.0.0", "`serve`", "Ratio")
        for name in options.names:
            compare(options.streams, name, Path(scratch), options.requests, options.rounds)


if __name__ == "__main__":
    main()
