"""Runs Weft and its peers, in every setting that the benchmarks compare. It needs only the standard library."""

import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WEFT = ROOT / "build/bin/weft"
JOBS = ROOT / "bench/jobs"
PEERS = ROOT / "bench/peers"
WORKLOADS = ["mlp", "lenet", "resnet20", "lstm", "gpt", "wide", "sparse"]
CORES = len(os.sched_getaffinity(0))
WARM_UP_STEPS = 4
FIRST_HOST = "10.77.0.1"  # of scripts/two_hosts.sh
# Both peers are up to twice as fast when malloc keeps its memory.
GREEDY_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
# The second is for torch.compile.
PEER_SETTINGS = GREEDY_MALLOC | {"CXX": str(ROOT / ".env/bin/x86_64-conda-linux-gnu-g++")}

Command = Sequence[str | Path]


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_bytes: int


def run(command: Command, settings: dict[str, str] | None = None) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | (settings or {}), stdout=output, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
        return Finished(output.read(), seconds, usage.ru_maxrss * 1024)


def median_step(folder: Path) -> float:
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    times = [float(record["step_ms"]) for record in records if "step_ms" in record]
    return statistics.median(times[WARM_UP_STEPS:] or times)


def train(job: str | Path, *options: str) -> tuple[float, Finished]:
    """Gives the median milliseconds of a step too. The job is a file, or the name of one of the benchmark's."""
    with tempfile.TemporaryDirectory() as out:
        path = job if isinstance(job, Path) else JOBS / f"{job}.pbtxt"
        finished = run([WEFT, "train", path, "--out", out, *options])
        return median_step(Path(out)), finished


def time_weft(workload: str, *options: str) -> float:
    return train(workload, *options)[0]


def new_secret(folder: str) -> dict[str, str]:
    run([WEFT, "keygen", f"{folder}/secret"])
    return {"WEFT_SECRET_FILE": f"{folder}/secret"}


def time_submitted(workload: str, *options: str) -> float:
    """On a coordinator and two workers that are joined over loopback."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        settings = new_secret(folder)

        def start(*arguments: str) -> IO[str]:
            node = subprocess.Popen([WEFT, *arguments], env=os.environ | settings, stderr=subprocess.PIPE, text=True)
            cleanup.enter_context(node)
            cleanup.callback(node.terminate)
            assert node.stderr
            return node.stderr

        log = start("coordinator", "--listen=127.0.0.1:0", f"--state={folder}/state")
        settings["WEFT_COORDINATOR"] = next(line for line in log if "listening on" in line).split()[-1]
        for _ in range(2):
            start("worker", "--join", settings["WEFT_COORDINATOR"])
        run([WEFT, "submit", JOBS / f"{workload}.pbtxt", "--workers=2", "--wait", *options], settings)
        run([WEFT, "fetch", "1", f"--out={folder}/run"], settings)
        return median_step(Path(folder) / "run")


def peer_command(peer: str, *arguments: str, launcher: tuple[str, ...] = ()) -> Command:
    return [ROOT / f".cache/{peer}/bin/python", *launcher, PEERS / f"{peer}_peer.py", *arguments]


def step_of(peer: Finished) -> float:
    return float(json.loads(peer.output.splitlines()[-1])["step_ms"])


def time_peer(peer: str, *arguments: str, launcher: tuple[str, ...] = ()) -> float:
    return step_of(run(peer_command(peer, *arguments, launcher=launcher), PEER_SETTINGS))


def on_two_hosts(first: Command, second: Command, settings: dict[str, str]) -> Finished:
    commands = [shlex.join(map(str, command)) for command in (first, second)]
    return run([ROOT / "scripts/two_hosts.sh", "1gbit", *commands], settings)


def time_weft_on_two_hosts(workload: str, *options: str) -> tuple[float, int]:
    """Gives the number of hosts that the planner used too."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "run"
        first: Command = [WEFT, "train", JOBS / f"{workload}.pbtxt", "--out", out, "--workers=2", *options]
        first = [*first, f"--listen={FIRST_HOST}", "--set=steps: 20"]
        on_two_hosts(first, [WEFT, "worker", f"--join={FIRST_HOST}"], new_secret(folder))
        parts = {line for line in (out / "plan.pbtxt").read_text().splitlines() if line.startswith("  worker: ")}
        return median_step(out), len(parts)


def time_weft_on_one_host(workload: str, *options: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        on_two_hosts(
            [WEFT, "train", JOBS / f"{workload}.pbtxt", "--out", out, "--set=steps: 20", *options], ["true"], {}
        )
        return median_step(Path(out))


def time_torch_on_two_hosts(workload: str, *options: str) -> float:
    settings = {"WORLD_SIZE": "2", "MASTER_ADDR": FIRST_HOST, "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "eth0"}
    peer = peer_command("torch", workload, "--threads=1", *options)
    return step_of(on_two_hosts(["env", "RANK=0", *peer], ["env", "RANK=1", *peer], PEER_SETTINGS | settings))
