#!/usr/bin/env python3
"""Trains on four test hosts under seeded kills, freezes, partitions and resets. Every model must match an unbroken run's.

The hosts are network namespaces, so it needs root and iproute2.
"""

import argparse
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from same_model import TOLERANCE, update_error

DATA = Path(__file__).resolve().parent / "reference"
COORDINATOR = "10.78.0.1:7070"
TIMEOUT = 1
# No step for this long, with every fault mended, is a hang.
PATIENCE = 40


def run(*command, check=True):
    return subprocess.run(list(map(str, command)), check=check, capture_output=True, text=True).stdout


class Host:
    """One process, on a host of its own that shares no memory and no disk with the others."""

    def __init__(self, number, command, log, switch, cleanup):
        self.name, self.address = f"{switch}-{number}", f"10.78.0.{number}"
        self.command, self.log = command, log
        run("ip", "netns", "add", self.name)
        cleanup.callback(run, "ip", "netns", "del", self.name)
        self.ip("link", "add", "eth0", "type", "veth", "peer", "name", f"port{number}", "netns", switch)
        run("ip", "-n", switch, "link", "set", f"port{number}", "master", "bridge0", "up")
        self.ip("addr", "add", f"{self.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            self.ip("link", "set", device, "up")
        self.start()
        cleanup.callback(self.kill)

    def ip(self, *words):
        run("ip", "-n", self.name, *words)

    def inside(self, *command):
        return ["ip", "netns", "exec", self.name, *command]

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.inside("unshare", "--ipc", *self.command), stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Trial:
    def __init__(self, weft, seed, folder, cleanup):
        self.weft, self.random, self.folder = weft, random.Random(seed), folder
        self.faults, self.matches = Counter(), Counter()
        os.environ.update(WEFT_SECRET_FILE=str(folder / "secret"), WEFT_COORDINATOR=COORDINATOR)
        run(weft, "keygen", folder / "secret")
        switch = f"weft-{os.getpid()}"
        run("ip", "netns", "add", switch)
        cleanup.callback(run, "ip", "netns", "del", switch)
        run("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        node = ["--join", COORDINATOR, "--data", DATA, "--threads", "1"]
        commands = [["coordinator", "--listen", COORDINATOR, "--state", folder / "state"], ["server", *node]]
        commands += [["worker", *node, "--rank", rank] for rank in "01"]
        self.hosts = [
            Host(number, [weft, *command], folder / f"{number}.log", switch, cleanup)
            for number, command in enumerate(commands, 1)
        ]

    def ask(self, *words):
        return run(*self.hosts[0].inside(self.weft, *words))

    def inject(self):
        # From its own stream, so that a seed gives the same faults however long the jobs take.
        host, other = self.random.sample(self.hosts, 2)
        kind = self.random.choice(["kill", "freeze", "cut off", "cut a link", "reset"])
        seconds = self.random.choice([0, 0.3, 2.5]) * TIMEOUT * self.random.uniform(0.5, 1)
        self.faults[f"{kind} {host.command[1]}"] += 1
        if kind == "kill":
            host.kill()
            time.sleep(seconds)
            host.start()
        elif kind == "freeze":
            host.process.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            host.process.send_signal(signal.SIGCONT)
        elif kind == "reset":
            run(*host.inside("ss", "--kill", "--tcp", "dst", other.address), check=False)
        else:
            lost = [other.address] if kind == "cut a link" else [h.address for h in self.hosts if h is not host]
            for address in lost:
                host.ip("route", "add", "blackhole", address)
            time.sleep(seconds)
            for address in lost:
                host.ip("route", "del", "blackhole", address)
        # Often soon enough to strike the recovery from this one.
        time.sleep(self.random.choice([0.05, 0.3, 1]) * self.random.random())

    def follow(self, job, faults):
        for _ in range(faults):
            self.inject()
        progress = None
        while (status := json.loads(self.ask("status", job, "--json")))["state"] in ("queued", "running"):
            if status["step"] != progress:
                progress, deadline = status["step"], time.monotonic() + PATIENCE
            assert time.monotonic() < deadline, f"job {job} hangs: {status}"
            time.sleep(0.1)
        assert status["state"] == "done", status

    def train(self, number, faults):
        # A job that names both workers waits for them, and so keeps its plan unless the server is lost.
        placement = ["", "partition: INPUT", "partition: OUTPUT workers: [0, 1]", "partition: BATCH"][number % 4]
        # Faults then strike the measuring too, whose outcome may differ from the unbroken run's.
        measures = number % 4 == 3
        settings = f"""steps: 1500 data {{ shuffle: true }} updater {{ learning_rate: 0.002 sgd {{ momentum: 0.5 }} }}
            net {{ layer {{ name: "fc1" {placement} }} }} 
            cluster {{ workers: 2 servers: 1 timeout_seconds: {TIMEOUT} auto_partition: {measures} }}"""
        job = [DATA / "net.pbtxt", "--set", settings]
        unbroken, broken = self.folder / f"unbroken{number}", self.folder / f"broken{number}"
        run(self.weft, "train", *job, "--threads", 1, "--out", unbroken)
        # So often that many faults strike a checkpoint being written.
        identity = self.ask("submit", *job, "--set", "checkpoint { every_steps: 3 }").strip()
        self.follow(identity, faults)
        self.ask("fetch", identity, "--out", broken)

        steps = [json.loads(line)["step"] for line in (broken / "metrics.jsonl").read_text().splitlines()]
        assert steps == [*range(1, 1501), 1500], "a step is missing from the metrics, or there twice"
        teams = [
            re.sub(r" \(.*?\)", "", team) for team in re.findall(r"training .* on (.*)", self.ask("logs", identity))
        ]
        models = [folder / "model.safetensors" for folder in (unbroken, broken)]
        if set(teams) == {"worker 0, worker 1, server 0"} and not measures:
            assert models[0].read_bytes() == models[1].read_bytes(), "one plan gave two models"
            self.matches["bit for bit"] += 1
        else:
            error = update_error(DATA / "start.safetensors", *models)
            assert error < TOLERANCE, f"the updates differ by {error}"
            self.matches["to rounding"] += 1
        self.matches["recoveries"] += len(teams) - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", type=os.path.abspath)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if os.geteuid() != 0 or not shutil.which("ip"):
        print("skipped: test hosts need root and iproute2")
        sys.exit(1 if os.environ.get("CI") else 77)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        trial = Trial(args.weft, args.seed, folder, cleanup)
        try:
            for number in range(-(-args.faults // 4)):
                trial.train(number, 4)
            assert all(host.process.poll() is None for host in trial.hosts), "a process has ended by itself"
            assert trial.matches["recoveries"] > 0, "no fault struck a job"
        except (AssertionError, subprocess.CalledProcessError) as failure:
            print(getattr(failure, "stderr", ""))
            for host in trial.hosts:
                print(f"--- {host.command[1]} at {host.address}", *host.log.read_text().splitlines()[-25:], sep="\n")
            raise
        print(dict(sorted(trial.faults.items())), dict(trial.matches), sep="\n")


if __name__ == "__main__":
    main()
