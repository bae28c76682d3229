"""Times a training step in Weft and in its peers, in turn, and prints a table. Run it as ./dev bench."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "bench/peers"
WORKLOADS = ["mlp", "lenet", "wide"]
CORES = len(os.sched_getaffinity(0))
WARM_UP_STEPS = 4

Timer = Callable[[], float]


def output_of(command: list[str | Path], settings: dict[str, str]) -> str:
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout


def time_weft(workload: str, *options: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        output_of([ROOT / "build/bin/weft", "train", ROOT / f"bench/jobs/{workload}.pbtxt", "--out", out, *options], {})
        lines = (Path(out) / "metrics.jsonl").read_text().splitlines()
    return statistics.median(float(json.loads(line)["step_ms"]) for line in lines[WARM_UP_STEPS:])


def time_peer(peer: str, *arguments: str, launcher: tuple[str, ...] = ()) -> float:
    # Both peers are up to twice as fast when malloc keeps its memory.
    settings = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
    # torch.compile needs a C++ compiler.
    settings["CXX"] = str(ROOT / ".env/bin/x86_64-conda-linux-gnu-g++")
    python = ROOT / f".cache/{peer}/bin/python"
    return float(output_of([python, *launcher, PEERS / f"{peer}_peer.py", *arguments], settings))


def one_process(workload: str) -> dict[str, Timer]:
    return {
        "Weft": partial(time_weft, workload),
        "PyTorch": partial(time_peer, "torch", workload, f"--threads={CORES}"),
        "torch.compile": partial(time_peer, "torch", workload, f"--threads={CORES}", "--compile"),
        "JAX": partial(time_peer, "jax", workload),
    }


def two_processes(workload: str) -> dict[str, Timer]:
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    return {
        "Weft": partial(time_weft, workload, "--workers=2", "--processes"),
        "PyTorch DDP": partial(time_peer, "torch", workload, f"--threads={max(1, CORES // 2)}", launcher=torchrun),
    }


def print_table(title: str, timers_for: Callable[[str], dict[str, Timer]], workloads: list[str], rounds: int) -> None:
    names = list(timers_for(workloads[0]))
    print(f"\n| {title}, ms a step | {' | '.join(names)} | Fastest peer / Weft |")
    print("|---" * (len(names) + 2) + "|", flush=True)
    for workload in workloads:
        timers = timers_for(workload).values()
        # Taking turns spreads the machine's slow spells over everyone; each keeps its best median.
        turns = [[timer() for timer in timers] for _ in range(rounds)]
        best = [min(times) for times in zip(*turns, strict=True)]
        cells = " | ".join(f"{time:.3g}" for time in best)
        print(f"| {workload} | {cells} | {min(best[1:]) / best[0]:.2f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=[*WORKLOADS, "all"], default="all")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    workloads = WORKLOADS if "all" in args.workloads else args.workloads
    print(f"fp32 on {CORES} cores; the best of {args.rounds} medians")
    print_table("One process", one_process, workloads, args.rounds)
    print_table("Two processes", two_processes, workloads, args.rounds)


if __name__ == "__main__":
    main()
