#!/usr/bin/env python3
"""Runs every GPU check and benchmark, and prints a table of each. ./dev gpu-bundle packs it with all that it needs.

Use the Python that has PyTorch: CUDA's libraries are taken from its wheels if the system has none.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import runs
from costs import print_head, print_row
from runs import CORES, PEERS, ROOT, WEFT, WORKLOADS

TESTS = ROOT / "build/bin/weft_test"
LARGE = ["alexnet", "overfeat", "vgg_a", "resnet50", "gpt2"]
# Enough to get past the first steps, which load kernels and capture graphs.
STEPS = {name: 300 for name in WORKLOADS} | {name: 20 for name in LARGE}
# The tests whose kernels' threads share memory.
SHARING = "Card.MatchesTheCpuOnWideRows*:Card.MatchesTheCpuOnRecurrences*:Card.MatchesTheCpuInThe*:Card.Attends*"
# Each tool, and the tests that are few enough for it.
SANITIZERS = {
    "memcheck": "Card.Matches*:Card.Rounds*:Card.Attends*:*/Layers.MatchPyTorchAtEvery*",
    "racecheck": SHARING,
    "synccheck": SHARING,
}


class Budget:
    """Runs commands until the time is up."""

    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    def attempt(self, command: runs.Command, most: float = math.inf, **settings: str) -> tuple[str, str]:
        return self.finish(start(command, **settings), most)

    def finish(self, process: subprocess.Popen[str], most: float = math.inf) -> tuple[str, str]:
        """Gives a verdict, and the output."""
        try:
            output, errors = process.communicate(timeout=min(most, self.end - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            return "no time", ""
        if process.returncode != 0:
            print(f"\n{process.args!r}:\n{(output + errors)[-2500:]}", file=sys.stderr)
        return "passed" if process.returncode == 0 else "FAILED", output


def start(command: runs.Command, **settings: str) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=os.environ | settings, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def find_libraries() -> None:
    wheels = [folder for path in sys.path for folder in Path(path).glob("nvidia/*/lib")]
    folders = [ROOT / "build/lib/weft", *wheels, os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in folders if folder)


def check(budget: Budget, cards: int) -> bool:
    devices = ",".join(f"cuda:{card}" for card in range(cards))
    test = partial(budget.attempt, WEFT_TEST_DEVICES=devices, WEFT_SOURCE_DIR=str(ROOT))
    commands: dict[str, runs.Command] = {
        pattern: [TESTS, f"--gtest_filter={pattern}"]
        for pattern in (ROOT / "tests/card_suites.txt").read_text().split()
    }
    sanitizer = shutil.which("compute-sanitizer")
    for tool, pattern in SANITIZERS.items():
        # One test asks for too much memory on purpose.
        options = [f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
        commands[tool] = [sanitizer, *options, TESTS, f"--gtest_filter={pattern}"] if sanitizer else []
    with ThreadPoolExecutor(CORES) as pool:
        results = list(pool.map(lambda command: test(command) if command else ("not installed", ""), commands.values()))
    print_head(["Check", "Verdict", "Tests passed", "Skipped"])
    for name, (verdict, output) in zip(commands, results, strict=True):
        counts = [re.search(rf"\[ +{word} +\] (\d+) test", output) for word in ("PASSED", "SKIPPED")]
        print_row([name, verdict, *(count[1] if count else "0" for count in counts)])
    return all(verdict in ("passed", "not installed") for verdict, _ in results)


def time_weft(budget: Budget, workload: str, bf16: bool, out: Path) -> float | str:
    settings = f"steps: {STEPS[workload]} precision: {'BF16' if bf16 else 'FP32'} checkpoint {{ every_seconds: 1000 }}"
    shutil.rmtree(out, ignore_errors=True)
    job = runs.JOBS / f"{workload}.pbtxt"
    verdict, _ = budget.attempt([WEFT, "train", job, "--device=cuda:0", "--out", out, "--set", settings], 60)
    return runs.median_step(out) if verdict == "passed" else verdict


def peer_command(workload: str, bf16: bool, *options: str) -> runs.Command:
    peer = PEERS / "torch_peer.py"
    return [sys.executable, peer, workload, "--device=cuda", "--threads=2", *options, *["--bf16"] * bf16]


def time_torch(budget: Budget, rows: list[tuple[str, bool]], *options: str) -> list[float | str]:
    """They load at once, which takes longer than their steps, and are then timed one at a time."""
    peers = [start(peer_command(*row, "--wait", "--seconds=0.4", *options)) for row in rows]
    for peer in peers:
        assert peer.stdout is not None
        peer.stdout.readline()
    results = [budget.finish(peer) for peer in peers]
    return [runs.step_of(runs.Finished(out, 0, 0)) if verdict == "passed" else verdict for verdict, out in results]


def compare(budget: Budget, rows: list[tuple[str, bool]]) -> bool:
    """Column by column, so that only the last and slowest is cut short if time runs out."""
    own = [time_weft(budget, *row, ROOT / "build/gpu-run") for row in rows]
    columns = [own, time_torch(budget, rows), time_torch(budget, rows, "--compile")]
    print_head(["Job, ms a step", "Weft", "PyTorch", "torch.compile, CUDA graphs", "Fastest peer / Weft"])
    for (workload, bf16), weft, *peers in zip(rows, *columns, strict=True):
        times = [peer for peer in peers if isinstance(peer, float)]
        ratio = f"{min(times) / weft:.2f}×" if times and isinstance(weft, float) else ""
        cells = [f"{cell:.3g}" if isinstance(cell, float) else cell for cell in (weft, *peers)]
        print_row([f"{workload}, {'bf16' if bf16 else 'fp32'}", *cells, ratio])
    return all(isinstance(cell, float) for cell in columns[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="default: all")
    parser.add_argument("--only", choices=["checks", "speed"])
    parser.add_argument("--seconds", type=float, default=460, help="what is not done by then is left out")
    args = parser.parse_args()
    find_libraries()
    whole = Budget(args.seconds)
    verdict, listing = whole.attempt([WEFT, "devices"])
    print(listing, end="")
    cards = len(re.findall(r"^cuda:\d", listing, re.MULTILINE))
    if verdict != "passed" or cards == 0:
        return 1
    rows = [(name, name in LARGE) for name in args.workloads or WORKLOADS + LARGE] * (args.only != "checks")
    first = Budget(args.seconds * (0.4 if rows else 1))
    with ThreadPoolExecutor(max(1, CORES // 2)) as pool:
        # torch.compile takes minutes, so its cache is filled while the checks run, and before anything is timed.
        for workload, bf16 in reversed(rows):
            pool.submit(first.attempt, peer_command(workload, bf16, "--compile", "--seconds=0"))
        passed = args.only == "speed" or check(first, cards)
    return 0 if (not rows or compare(whole, rows)) and passed else 1


if __name__ == "__main__":
    sys.exit(main())
