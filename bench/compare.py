"""Times a training step in Weft and in its peers, in turn, and prints a table. Run it as ./dev bench."""

import argparse
import contextlib
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import planner

ROOT = Path(__file__).resolve().parent.parent
WEFT = ROOT / "build/bin/weft"
JOBS = ROOT / "bench/jobs"
PEERS = ROOT / "bench/peers"
WORKLOADS = ["mlp", "lenet", "resnet20", "lstm", "gpt", "wide", "sparse"]
JAX_WORKLOADS = ["mlp", "lenet", "gpt", "wide"]
CORES = len(os.sched_getaffinity(0))
WARM_UP_STEPS = 4
FIRST_HOST = "10.77.0.1"  # of scripts/two_hosts.sh
PEER_SETTINGS = {
    # Both peers are up to twice as fast when malloc keeps its memory.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    # For torch.compile.
    "CXX": str(ROOT / ".env/bin/x86_64-conda-linux-gnu-g++"),
}

Timer = Callable[[], float]


def output_of(command: list[str | Path], settings: dict[str, str]) -> str:
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout


def absent() -> float:
    return math.inf


def median_step(run: Path) -> float:
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return statistics.median(float(json.loads(line)["step_ms"]) for line in lines[WARM_UP_STEPS:])


def time_weft(workload: str, *options: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        output_of([WEFT, "train", JOBS / f"{workload}.pbtxt", "--out", out, *options], {})
        return median_step(Path(out))


def time_submitted(workload: str) -> float:
    """On a coordinator and two workers that are joined over loopback."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        settings = {"WEFT_SECRET_FILE": f"{folder}/secret"}
        output_of([WEFT, "keygen", settings["WEFT_SECRET_FILE"]], {})

        def start(*arguments: str) -> IO[str]:
            node = subprocess.Popen([WEFT, *arguments], env=os.environ | settings, stderr=subprocess.PIPE, text=True)
            cleanup.enter_context(node)
            cleanup.callback(node.terminate)
            assert node.stderr
            return node.stderr

        listening = start("coordinator", "--listen=127.0.0.1:0", f"--state={folder}/state").readline()
        settings["WEFT_COORDINATOR"] = listening.split()[-1]
        for _ in range(2):
            start("worker", "--join", settings["WEFT_COORDINATOR"])
        output_of([WEFT, "submit", JOBS / f"{workload}.pbtxt", "--workers=2", "--wait"], settings)
        output_of([WEFT, "fetch", "1", f"--out={folder}/run"], settings)
        return median_step(Path(folder) / "run")


def peer_command(peer: str, *arguments: str, launcher: tuple[str, ...] = ()) -> list[str | Path]:
    return [ROOT / f".cache/{peer}/bin/python", *launcher, PEERS / f"{peer}_peer.py", *arguments]


def time_peer(peer: str, *arguments: str, launcher: tuple[str, ...] = ()) -> float:
    return float(output_of(peer_command(peer, *arguments, launcher=launcher), PEER_SETTINGS))


def on_two_hosts(first: list[str | Path], second: list[str | Path], settings: dict[str, str]) -> str:
    commands = [shlex.join(map(str, command)) for command in (first, second)]
    return output_of([ROOT / "scripts/two_hosts.sh", "1gbit", *commands], settings)


def time_weft_on_two_hosts(workload: str, *options: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"WEFT_SECRET_FILE": f"{folder}/secret"}
        output_of([WEFT, "keygen", settings["WEFT_SECRET_FILE"]], {})
        train: list[str | Path] = [WEFT, "train", JOBS / f"{workload}.pbtxt", f"--out={folder}/run", *options]
        train += ["--workers=2", f"--listen={FIRST_HOST}", "--set=steps: 20"]
        on_two_hosts(train, [WEFT, "worker", f"--join={FIRST_HOST}"], settings)
        return median_step(Path(folder) / "run")


def time_ddp_on_two_hosts(workload: str) -> float:
    settings = {"WORLD_SIZE": "2", "MASTER_ADDR": FIRST_HOST, "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "eth0"}
    peer = peer_command("torch", workload, "--threads=1")
    return float(on_two_hosts(["env", "RANK=0", *peer], ["env", "RANK=1", *peer], PEER_SETTINGS | settings))


def one_process(workload: str) -> dict[str, Timer]:
    return {
        "Weft": partial(time_weft, workload),
        "PyTorch": partial(time_peer, "torch", workload, f"--threads={CORES}"),
        "torch.compile": partial(time_peer, "torch", workload, f"--threads={CORES}", "--compile"),
        "JAX": partial(time_peer, "jax", workload) if workload in JAX_WORKLOADS else absent,
    }


def one_process_in_bf16(workload: str) -> dict[str, Timer]:
    peer = partial(time_peer, "torch", workload, f"--threads={CORES}", "--bf16")
    return {
        "Weft": partial(time_weft, workload, "--set=precision: BF16"),
        "PyTorch": peer,
        "torch.compile": partial(peer, "--compile"),
    }


def two_processes(workload: str) -> dict[str, Timer]:
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    return {
        "Weft": partial(time_weft, workload, "--workers=2", "--processes"),
        "Weft, submitted": partial(time_submitted, workload),
        "PyTorch DDP": partial(time_peer, "torch", workload, f"--threads={max(1, CORES // 2)}", launcher=torchrun),
    }


def two_hosts(workload: str) -> dict[str, Timer]:
    return {
        "Weft": partial(time_weft_on_two_hosts, workload),
        "PyTorch DDP": partial(time_ddp_on_two_hosts, workload),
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
        cells = " | ".join(f"{time:.3g}" if time < math.inf else "" for time in best)
        peer = min(time for name, time in zip(names, best, strict=True) if not name.startswith("Weft"))
        print(f"| {workload} | {cells} | {peer / best[0]:.2f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=[*WORKLOADS, "all"], default="all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--two-hosts", action="store_true", help="also across a 1 Gbit/s link; needs root")
    parser.add_argument("--layers", action="store_true", help="times each layer instead")
    parser.add_argument("--planner", action="store_true", help="times the planner against plans by hand; needs root")
    args = parser.parse_args()
    if args.layers:
        layers: list[str | Path] = [ROOT / ".cache/torch/bin/python", PEERS / "layers.py"]
        sys.exit(subprocess.call(layers, env=os.environ | PEER_SETTINGS))
    workloads = WORKLOADS if "all" in args.workloads else args.workloads
    if args.planner:
        return planner.main(workloads, args.rounds)
    print(f"On {CORES} cores, in fp32 unless marked; the best of {args.rounds} medians")
    print_table("One process", one_process, workloads, args.rounds)
    print_table("One process, bf16", one_process_in_bf16, workloads, args.rounds)
    print_table("Two processes", two_processes, workloads, args.rounds)
    if args.two_hosts:
        print_table("Two hosts at 1 Gbit/s", two_hosts, workloads, args.rounds)


if __name__ == "__main__":
    main()
