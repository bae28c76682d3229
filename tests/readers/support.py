"""What the tests of this folder share."""

import json
import os
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import numpy as np

WEFT = os.environ["WEFT"]
ROOT = Path(__file__).resolve().parents[2]
HOSTILE = '</script><img src=x onerror=alert(1)> "a\\b" <!-- é'

CLASSIFIER = """
batch_size: 16 steps: 40
data { train { npy { inputs: "x.npy" labels: "y.npy" } } holdout { fraction: 0.25 } }
net { layer { name: "fc1" dense { units: 8 } } layer { tanh {} } layer { name: "fc2" dense { units: 3 } }
      layer { softmax_loss {} } }
updater { learning_rate: 0.1 schedule { warmup_steps: 4 } sgd {} }
cluster { auto_partition: false }
evaluate { every_steps: 10 }
"""


def named(name):
    """The setting that gives a job this name."""
    return "name: " + json.dumps(name, ensure_ascii=False)


class Case(unittest.TestCase):
    """Runs Weft in a folder of its own, which has a small classifier as job.pbtxt."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.random = np.random.default_rng(1)
        inputs = self.random.normal(size=(200, 3))
        np.save(self.folder / "x.npy", inputs)
        np.save(self.folder / "y.npy", inputs.argmax(axis=1))
        (self.folder / "job.pbtxt").write_text(CLASSIFIER)
        self.environment = {"WEFT_SECRET_FILE": "cluster.secret"}

    def weft(self, *words, status=0):
        done = subprocess.run(
            [WEFT, *map(str, words)],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            errors="replace",
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status else done.stdout

    def start(self, *words):
        """The process has its standard error in the file `log`."""
        log = self.enterContext(tempfile.NamedTemporaryFile(dir=self.folder))
        process = subprocess.Popen(
            [WEFT, *map(str, words)], cwd=self.folder, env=self.environment, stdout=subprocess.DEVNULL, stderr=log
        )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        process.log = Path(log.name)
        return process

    def eventually(self, find):
        deadline = time.monotonic() + 30
        while not (found := find()):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)
        return found

    def address_after(self, words, process):
        pattern = words + r"([\d.]+:\d+)"
        return self.eventually(lambda: re.search(pattern, process.log.read_text(errors="replace")))[1]

    def start_coordinator(self, *options, state="state"):
        """Later commands go to it. The process has its page's address as `page`."""
        if not (self.folder / "cluster.secret").exists():
            self.weft("keygen", "cluster.secret")
        coordinator = self.start("coordinator", "--listen", "127.0.0.1:0", "--state", state, *options)
        self.environment["WEFT_COORDINATOR"] = self.address_after("listening on ", coordinator)
        if "off" not in options:
            coordinator.page = self.address_after("page at http://", coordinator)
        return coordinator

    def start_nodes(self, *roles):
        nodes = [self.start(role, "--join", self.environment["WEFT_COORDINATOR"], "--threads", 1) for role in roles]
        self.eventually(lambda: len(json.loads(self.weft("status", "--json"))["nodes"]) == len(roles))
        return nodes

    def metrics(self, run, split):
        lines = map(json.loads, (self.folder / run / "metrics.jsonl").read_text().splitlines())
        return [line for line in lines if line["split"] == split]
