"""The coordinator's page server, and /metrics as Prometheus's own parser sees it."""

import http.client
import json
import socket

from prometheus_client.parser import text_string_to_metric_families
from support import HOSTILE, Case, named


def ask(address, target, method="GET", **request):
    connection = http.client.HTTPConnection(address, timeout=30)
    try:
        connection.request(method, target, **request)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def scrape(address):
    samples = {}
    for family in text_string_to_metric_families(ask(address, "/metrics")[1]):
        for sample in family.samples:
            samples.setdefault(sample.name, []).append(sample)
    return samples


class Serving(Case):
    def connect(self, address):
        host, port = address.split(":")
        return self.enterContext(socket.create_connection((host, int(port)), timeout=30))

    def test_metrics_follow_the_running_job_and_keep_its_name_as_text(self):
        page = self.start_coordinator("--http", ":0").page
        self.start_nodes("worker", "worker", "server")
        self.weft("submit", "job.pbtxt", "--wait")
        self.weft("submit", "job.pbtxt", "--set", named(HOSTILE) + r' "\xff" steps: 1000000000')
        samples = self.eventually(lambda: "weft_job_test" in (found := scrape(page)) and found)
        by = lambda name, label: {sample.labels[label]: sample.value for sample in samples[name]}
        self.assertEqual(by("weft_nodes", "role"), {"worker": 2, "server": 1})
        self.assertEqual(by("weft_jobs", "state"), {"queued": 0, "running": 1, "done": 1, "failed": 0, "cancelled": 0})
        self.assertEqual(samples["weft_job_step"][0].labels, {"job_id": "2", "name": HOSTILE + "\ufffd"})
        self.assertGreaterEqual(samples["weft_job_step"][0].value, 10)
        self.assertEqual(by("weft_job_test", "metric").keys(), {"loss", "accuracy"})
        busy = lambda: {s.labels["node"] for s in scrape(page)["weft_node_seconds_total"] if s.value > 0}
        self.eventually(lambda: busy() == {"worker 0", "worker 1", "server 0"})

        finished = json.loads(ask(page, "/data.json?job=1")[1])["run"]
        self.assertEqual((finished["state"], finished["train"]["step"]), ("done", list(range(1, 41))))
        self.weft("cancel", 2)
        self.assertNotIn("weft_job_step", scrape(page))

    def test_it_only_shows_and_only_to_those_who_know_its_name(self):
        page = self.start_coordinator("--http", ":0", "--http-name", "weft.example").page
        self.assertTrue(page.startswith("127.0.0.1:"))
        for host in ("localhost:1", "10.1.2.3", "[::1]:80", "node1", "WEFT.example:443"):
            self.assertEqual(ask(page, "/", headers={"Host": host})[0], 200, host)
        for host in ("other.example", "127.0.0.1.other.example:80", "localhost.", "weft.example.other.example"):
            self.assertEqual(ask(page, "/", headers={"Host": host})[0], 403, host)
        for target in ("/?job=1", "/?job=x", "/../cluster.secret", "/jobs/1/run/model.safetensors"):
            self.assertEqual(ask(page, target)[0], 404, target)
        self.assertEqual(ask(page, "/", "HEAD"), (200, ""))
        self.assertEqual(ask(page, "/", "DELETE")[0], 405)

    def test_idle_broken_and_oversized_requests_leave_it_answering(self):
        page = self.start_coordinator("--http", ":0").page
        idle = [self.connect(page) for _ in range(100)]
        idle[-1].sendall(b"GET / HTTP/1.1\r\nHo")
        for request, status in (
            (b"\0\1\2\r\n\r\n", b"400"),
            (b"GET / HTTP/1.1\r\nCookie: " + b"x" * 40000, b"431"),
            (b"GET / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", b"413"),
        ):
            connection = self.connect(page)
            connection.sendall(request)
            self.assertEqual(connection.recv(12)[9:], status)
        self.assertEqual(ask(page, "/metrics")[0], 200)
        self.assertEqual([connection.recv(1) for connection in idle], [b""] * 100)

    def test_two_coordinators_share_a_host_unless_they_ask_for_one_port(self):
        first, second = (self.start_coordinator(state=state).page for state in "ab")
        self.assertNotEqual(first, second)
        self.assertEqual(ask(second, "/")[0], 200)
        refusal = self.weft("coordinator", "--listen", "127.0.0.1:0", "--state", "c", "--http", first, status=2)
        self.assertIn(f"cannot serve the page on {first}", refusal)

    def test_train_serves_its_own_run_if_asked(self):
        training = self.start("train", "job.pbtxt", "--out", "run", "--set", "steps: 1000000000", "--http", "0")
        page = self.address_after("page at http://", training)
        self.eventually(lambda: "weft_job_loss" in scrape(page))
        training.terminate()
        self.assertEqual(training.wait(), 1)
        self.assertIn('"state":"unfinished"', (self.folder / "run/report.html").read_text())
