"""The services of a Compose file as plain processes on loopback."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlencode

import yaml

from tests.deploy import shipped
from tests.support import STREAMDP, free_port, http, wait_for


class Stack(ExitStack):
    """As shipped, but for addresses, paths, the names in Kafka, and a batch's wait of an hour."""

    def __init__(self, services, pipeline):
        super().__init__()
        self._services, self._pipeline = services, pipeline
        self._processes = {}
        self.ports = {}

    def start_streamdp(self, name, *flags):
        service, pipeline = self._services[name], self._pipeline
        self.ports[name] = free_port()
        variables = shipped.variables(service) | {
            "STREAMDP_KAFKA": pipeline.broker.address,
            "STREAMDP_TOPIC": pipeline.topic,
            "STREAMDP_GROUP": pipeline.group,
            "STREAMDP_MODEL_TOPIC": pipeline.model_topic,
            "STREAMDP_LISTEN": f"127.0.0.1:{self.ports[name]}",
        }
        if name == "scorer":
            flags = f"--group={pipeline.group}-scorers", f"--output-topic={pipeline.topic}-scores"
            pipeline.create(topic=f"{pipeline.topic}-scores")
        else:
            variables["STREAMDP_FLUSH_AFTER"] = "1"
        self._start(name, [*STREAMDP, *service["command"], *flags], variables)

    def produce(self, count):
        service, pipeline = self._services["producer"], self._pipeline
        script = shipped.mounted(service, service["entrypoint"][1])
        place = [f"--kafka={pipeline.broker.address}", f"--topic={pipeline.topic}"]
        amount = [f"--count={count}", "--rate=1e6"]
        shipped.output(sys.executable, script, *service["command"], *place, *amount)

    def start_prometheus(self, executable):
        folder, self._prometheus = self._pipeline.folder, free_port()
        config = yaml.safe_load(shipped.PROMETHEUS.read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
        for job in config["scrape_configs"]:
            job.pop("dns_sd_configs", None)
            port = self.ports.get(job["job_name"].removeprefix("streamdp-"))
            job["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}] if port else []
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        shutil.copy(shipped.ALERTS, folder)
        flags = [
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'prometheus'}",
            f"--web.listen-address=127.0.0.1:{self._prometheus}",
        ]
        self._start("prometheus", [executable, *flags], {})

    def expect(self, expression):
        """The query's values. It waits for some, since a scrape can fail on a busy machine."""
        print("waiting for", expression)  # shown if it gives up
        return self.until(lambda: self.query(expression))

    def until(self, condition):
        def met():
            for name, process in self._processes.items():
                assert process.poll() is None, self._log(name).read_text()
            return condition()

        return wait_for(met)

    def query(self, expression):
        self.until(lambda: http(self._prometheus, "/-/ready")[0] == 200)
        status, body, _ = http(
            self._prometheus, "/api/v1/query?" + urlencode({"query": expression})
        )
        assert status == 200, body
        return [float(series["value"][1]) for series in json.loads(body)["data"]["result"]]

    def _log(self, name):
        return self._pipeline.folder / f"{name}.log"

    def _start(self, name, command, variables):
        with self._log(name).open("wb") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | variables)
        self._processes[name] = self.enter_context(process)
        self.callback(process.kill)
