"""Event files, as TensorBoard's own readers see them."""

import json
import re

import numpy as np
from support import Case
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


class EventFiles(Case):
    def watch(self, run):
        return EventAccumulator(str(self.folder / run), size_guidance={"scalars": 0}).Reload()

    def expect_metrics(self, run, watcher):
        """Each figure is there once: for a TensorBoard that has been watching, a new one, and a script."""
        expected = {}
        for split in ("train", "test"):
            for line in self.metrics(run, split):
                for name in line.keys() - {"split", "step", "samples", "confusion"}:
                    expected.setdefault(f"{split}/{name}", []).append((line["step"], line[name]))
        self.assertLessEqual({"train/loss", "train/learning_rate", "test/loss", "test/accuracy"}, expected.keys())
        raw = {}
        for path in sorted((self.folder / run).glob("*tfevents*")):
            for event in LegacyEventFileLoader(str(path)).Load():
                for value in event.summary.value:
                    raw.setdefault(value.tag, []).append((event.step, value.simple_value))
        seen = [
            {tag: [(event.step, event.value) for event in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}
            for reader in (watcher.Reload(), self.watch(run))
        ]
        for found in [raw, *seen]:
            self.assertEqual(found.keys(), expected.keys())
            for tag, points in expected.items():
                self.assertEqual([step for step, _ in found[tag]], [step for step, _ in points], tag)
                # metrics.jsonl rounds the milliseconds to four places.
                np.testing.assert_allclose(found[tag], points, rtol=1e-6, atol=5e-5 if tag.endswith("ms") else 0)

    def test_a_resumed_run_replaces_the_steps_after_its_checkpoint(self):
        train = ["train", "job.pbtxt", "--out", "run", "--resume", "--set", "checkpoint { every_steps: 5 keep: 9 }"]
        self.weft(*train)
        watcher = self.watch("run")
        self.expect_metrics("run", watcher)
        for step in (30, 15):
            for path in (self.folder / "run/checkpoints").glob("*.safetensors"):
                if int(path.name.split("-")[0]) > step:
                    path.unlink()
            (self.folder / "run/model.safetensors").unlink()
            with open(max((self.folder / "run").glob("*tfevents*")), "ab") as cut_short:
                cut_short.write(b"\x30\0\0\0\0\0\0\0 half a record")
            self.weft(*train)
            self.expect_metrics("run", watcher)

    def test_a_job_that_loses_a_worker_is_fetched_with_each_step_once(self):
        self.start_coordinator("--http", "off")
        workers = self.start_nodes("worker", "worker")
        settings = "steps: 1000000000 evaluate { every_steps: 100 } checkpoint { every_steps: 150 }"
        self.weft("submit", "job.pbtxt", "--set", settings)
        step = lambda: json.loads(self.weft("status", 1, "--json"))["step"]
        self.eventually(lambda: step() > 500)
        workers[1].kill()
        origin = int(self.eventually(lambda: re.search(r"from step (\d+)", self.weft("logs", 1)))[1])
        self.eventually(lambda: step() > origin + 500)
        self.weft("cancel", 1)
        self.weft("fetch", 1, "--out", "run", status=1)
        tested = [line["step"] for line in self.metrics("run", "test")]
        self.assertEqual(tested, list(range(100, max(tested[-1], origin) + 1, 100)))
        self.expect_metrics("run", self.watch("run"))
        best = min(self.metrics("run", "test"), key=lambda line: line["loss"])
        self.assertEqual(json.loads(self.weft("status", 1, "--json"))["best"]["step"], best["step"])
        self.assertTrue((self.folder / "run/best.safetensors").exists())
