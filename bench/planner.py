"""Times the planner's choice in turn with plans written by hand, on two test hosts: ./dev bench --tables planner."""

import contextlib
import json
import math
import os
import re
import shlex
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WEFT = ROOT / "build/bin/weft"
FIRST_HOST = "10.77.0.1"  # of scripts/two_hosts.sh
RATES = ["100mbit", "1gbit", "10gbit"]
WARM_UP_STEPS, TIMED_STEPS, TIMED_SECONDS = 2, 5, 0.5
# A plan that is this much slower than the best, or has not made its steps in this long, is not run again.
HOPELESS, PATIENCE = 1.5, 12

# By workload: the layers that take OUTPUT and INPUT; the first layer of the second stage, and the micro-batches.
BY_HAND = {
    "mlp": ("fc1", "fc2", "fc2", 1),
    "lenet": ("fc1", "fc2", "conv2", 4),
    "resnet20": ("conv1", "conv2", "down2", 1),
    "lstm": ("out", "", "lstm2", 4),
    "gpt": ("attention|up", "down", "later", 8),
    "wide": ("fc1", "fc2", "fc2", 2),
    "sparse": ("fc1", "fc2", "fc1", 2),
}


class Timing(NamedTuple):
    median: float = math.inf
    mean: float = math.inf
    predicted: float = math.nan


def job_of(workload: str) -> str:
    return (ROOT / f"bench/jobs/{workload}.pbtxt").read_text()


def by_hand(job: str, cluster: str = "") -> str:
    return f"{job} cluster {{ auto_partition: false {cluster} }}"


def plans_for(workload: str) -> dict[str, str]:
    job = job_of(workload)
    outputs, inputs, second_stage, micro_batches = BY_HAND[workload]
    cut = re.sub(f'name: "({outputs})"', r"\g<0> partition: OUTPUT", job)
    cut = re.sub(f'name: "({inputs})"', r"\g<0> partition: INPUT", cut)
    staged = job
    if blocks := re.search(r'^  layer \{ name: "blocks".*?^  \} \}\n', job, re.DOTALL | re.MULTILINE):
        half = blocks[0].replace("repeat: 4", "repeat: 2")
        staged = job.replace(blocks[0], half + half.replace("blocks", "later"))
    front, back = re.split(f'(?m)^(?=  layer {{ name: "{second_stage}")', staged)
    staged = "".join(re.sub(r"(?m)^  layer \{", rf"\g<0> workers: {n}", part) for n, part in enumerate([front, back]))
    return {
        "Planner": job,
        "One worker": by_hand(job, "shares: [1, 0]"),
        "By batch": by_hand(job),
        "OUTPUT, INPUT": by_hand(cut),
        "Pipeline": by_hand(staged, f"micro_batches: {micro_batches}"),
    }


def steps_in(metrics: Path) -> list[float]:
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return [float(json.loads(line)["step_ms"]) for line in lines[WARM_UP_STEPS:]]


def time_job(job: str, rate: str, seconds: float = TIMED_SECONDS) -> Timing:
    """Ends the run by force, since sending a large model home would take longer than timing it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.pbtxt").write_text(job)
        subprocess.run([WEFT, "keygen", folder / "secret"], check=True)
        train = f"train job.pbtxt --out run --workers 2 --listen {FIRST_HOST} --set 'steps: 1000000'"
        commands = [
            f"echo $$ >{n}.pid; exec {shlex.quote(str(WEFT))} {words} --secret-file secret"
            for n, words in enumerate([train, f"worker --join {FIRST_HOST}"])
        ]
        hosts = subprocess.Popen([ROOT / "scripts/two_hosts.sh", rate, *commands], cwd=folder, stderr=subprocess.PIPE)
        deadline = time.monotonic() + PATIENCE + seconds
        steps: list[float] = []
        while (len(steps) < TIMED_STEPS or sum(steps) < 1000 * seconds) and time.monotonic() < deadline:
            time.sleep(0.25)
            steps = steps_in(folder / "run/metrics.jsonl")
        for pid in folder.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid.read_text()), signal.SIGKILL)
        log = hosts.communicate()[1].decode()
        if not (folder / "run/plan.pbtxt").exists():
            raise RuntimeError(log)
        forecast = re.search(
            r"^forecast \{\s*step_seconds: (\S+)", (folder / "run/plan.pbtxt").read_text(), re.MULTILINE
        )
        predicted = 1000 * float(forecast[1]) if forecast else math.nan
        return Timing(statistics.median(steps), statistics.mean(steps), predicted) if steps else Timing()


def compare(workload: str, rate: str, rounds: int) -> str:
    plans = plans_for(workload)
    runs = {name: [time_job(job, rate)] for name, job in plans.items()}
    limit = HOPELESS * min(first.median for (first,) in runs.values())
    for _ in range(rounds - 1):
        for name, timings in runs.items():
            if name == "Planner" or timings[0].median < limit:
                timings.append(time_job(plans[name], rate))
    planner, *others = (statistics.median(timing.median for timing in timings) for timings in runs.values())
    predicted = statistics.median(timing.predicted for timing in runs["Planner"])
    cells = " | ".join(f"{ms:.3g}" if ms < 999 else "over 999" for ms in [planner, *others])
    return f"| {workload} | {rate} | {cells} | {planner / min(others):.2f} | {predicted / planner:.2f} |"


def with_a_slow_worker(rounds: int) -> str:
    """A busy loop takes half of the second host's core."""
    job = job_of("lenet")
    jobs = [job, by_hand(job, "shares: [1, 0]"), by_hand(job, "shares: [0, 1]")]
    with subprocess.Popen(["taskset", "-c", "1", "sh", "-c", "while :; do :; done"]) as rival:
        try:
            turns = [[time_job(text, "10gbit", seconds=1.5).mean for text in jobs] for _ in range(rounds)]
        finally:
            rival.kill()
    both, fast, slow = map(statistics.median, zip(*turns, strict=True))
    share = 1 / both / (1 / fast + 1 / slow)
    return f"lenet on workers that take {fast:.3g} and {slow:.3g} ms alone: {both:.3g} ms, {share:.0%} of their sum"


def main(workloads: list[str], rounds: int) -> None:
    names = list(plans_for(workloads[0]))
    print(f"| ms a step | Link | {' | '.join(names)} | Planner / best | Predicted / measured |")
    print("|---" * (len(names) + 4) + "|", flush=True)
    for workload in workloads:
        for rate in RATES:
            print(compare(workload, rate, rounds), flush=True)
    if "lenet" in workloads:
        print(with_a_slow_worker(rounds))
