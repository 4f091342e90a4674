"""A real Prometheus, which scrapes predictors several times a second."""

import json
from contextlib import contextmanager

import httpx

from tests.processes import free_port, program, running, wait_until


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, expression):
        reply = httpx.get(f"{self.url}/api/v1/query", params={"query": expression}).json()
        assert reply["status"] == "success", reply
        return reply["data"]["result"]

    def wait_for_scrapes(self):
        """Return once every target has been scraped twice from now on, which `increase` needs."""
        now = self.query("time()")[1]
        for _ in range(2):
            later = f"min(timestamp(up) * up) > {now}"
            now = wait_until(lambda: self.query(later))[0]["value"][1]  # noqa: B023


@contextmanager
def prometheus(folder, namespace, addresses, port=None):
    """Scrape these http:// addresses, as pods of `namespace`."""
    targets = [address.removeprefix("http://").rstrip("/") for address in addresses]
    job = {"job_name": "pods", "static_configs": [{"targets": targets, "labels": {"namespace": namespace}}]}
    config = {"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]}
    (folder / "prometheus.json").write_text(json.dumps(config))
    server = Prometheus(f"http://127.0.0.1:{port or free_port()}")
    options = "--config.file=prometheus.json", "--storage.tsdb.path=tsdb"
    with running(
        [program("prometheus"), *options, f"--web.listen-address={server.url.removeprefix('http://')}"],
        folder,
    ):
        wait_until(lambda: len(server.query("up == 1")) == len(targets))
        yield server
