"""Times training in Weft and in its peers, in turn, and prints tables. Run it as ./dev bench."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial

import costs
import planner
import runs
from runs import CORES, JOBS, PEER_SETTINGS, PEERS, ROOT, WEFT, WORKLOADS, time_peer, time_weft

UNTUNED = ["odd", "batch_1", "batch_1024", "photos", "long", "gru", "tiny"]
JAX_WORKLOADS = ["mlp", "lenet", "gpt", "wide"]
SPLIT_BY_HAND = ["mlp", "wide"]
BF16 = "--set=precision: BF16"
# Weft's own kernels follow oneDNN.
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}

# By column. The first is Weft as it is judged, and those whose names begin otherwise are its rivals.
Timers = dict[str, Callable[[], float]]
# A last column: its title, and its cell for a workload and Weft's milliseconds.
Remark = tuple[str, Callable[[str, float], str]]

hosts_used: dict[str, int] = {}


def absent() -> float:
    return math.inf


def as_ddp_normalises(workload: str) -> list[str]:
    """DDP takes batch norm's statistics over each rank's half of the batch."""
    if workload != "resnet20":
        return []
    text = (JOBS / "resnet20.pbtxt").read_text().replace("batch_norm {}", "batch_norm { group_size: 64 }")
    return [f"--set={text[text.index('net {') : text.index('updater')]}"]


def torch_alone(workload: str, *options: str) -> Timers:
    eager = partial(time_peer, "torch", workload, f"--threads={CORES}", *options)
    return {"PyTorch": eager, "torch.compile": partial(eager, "--compile")}


def one_process(workload: str) -> Timers:
    jax = partial(time_peer, "jax", workload) if workload in JAX_WORKLOADS else absent
    return {"Weft": partial(time_weft, workload), **torch_alone(workload), "JAX": jax}


def one_process_in_bf16(workload: str) -> Timers:
    return {"Weft": partial(time_weft, workload, BF16), **torch_alone(workload, "--bf16")}


def against_eager(workload: str) -> Timers:
    return {"Weft": partial(time_weft, workload), "PyTorch": torch_alone(workload)["PyTorch"]}


def two_processes(workload: str) -> Timers:
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    weft = partial(time_weft, workload, "--workers=2", "--processes")
    return {
        "Weft": partial(weft, *as_ddp_normalises(workload)),
        "Weft, whole-batch statistics": weft if as_ddp_normalises(workload) else absent,
        "Weft, submitted": partial(runs.time_submitted, workload, *as_ddp_normalises(workload)),
        "PyTorch DDP": partial(time_peer, "torch", workload, f"--threads={max(1, CORES // 2)}", launcher=torchrun),
    }


def weft_on_two_hosts(workload: str, *options: str) -> float:
    step, hosts_used[workload] = runs.time_weft_on_two_hosts(workload, *options)
    return step


def two_hosts(workload: str) -> Timers:
    halves = as_ddp_normalises(workload)
    return {
        "Weft": partial(weft_on_two_hosts, workload, *halves),
        "Weft, whole-batch statistics": partial(weft_on_two_hosts, workload) if halves else absent,
        "Weft, one host": partial(runs.time_weft_on_one_host, workload, *halves),
        "PyTorch DDP": partial(runs.time_torch_on_two_hosts, workload),
    }


def two_hosts_by_hand(workload: str) -> Timers:
    return {
        "Weft": partial(weft_on_two_hosts, workload),
        "PyTorch, split by hand": partial(runs.time_torch_on_two_hosts, workload, "--tensor-parallel"),
    }


@cache
def peak_flops(precision: str) -> float:
    return float(json.loads(runs.run([ROOT / "build/bin/kernel_bench", "--peak"]).output)[precision])


def share_of_peak(precision: str) -> Remark:
    """Counted as plain products, so Winograd's convolutions can pass the peak."""

    def cell(workload: str, step_ms: float) -> str:
        flops = json.loads(runs.run([WEFT, "plan", JOBS / f"{workload}.pbtxt", "--json"]).output)["flops_per_step"]
        return f"{flops / (step_ms / 1e3) / peak_flops(precision):.0%}"

    return f"Share of {peak_flops(precision) / 1e9:.0f} GFLOP/s", cell


def print_table(
    title: str, timers_for: Callable[[str], Timers], workloads: list[str], rounds: int, remark: Remark | None = None
) -> None:
    if not workloads:
        return
    names = list(timers_for(workloads[0]))
    titles = [f"{title}, ms a step", *names, "Fastest peer / Weft", *([remark[0]] if remark else [])]
    costs.print_head(titles)
    ratios = []
    for workload in workloads:
        timers = timers_for(workload).values()
        # Taking turns spreads the machine's slow spells over everyone; each keeps its best median.
        turns = [[timer() for timer in timers] for _ in range(rounds)]
        best = [min(times) for times in zip(*turns, strict=True)]
        peer = min(time for name, time in zip(names, best, strict=True) if not name.startswith("Weft"))
        ratios.append(peer / best[0])
        cells = [f"{time:.3g}" if time < math.inf else "" for time in best]
        costs.print_row([workload, *cells, f"{ratios[-1]:.2f}×", *([remark[1](workload, best[0])] if remark else [])])
    costs.print_row(["Geometric mean", *[""] * len(names), f"{statistics.geometric_mean(ratios):.2f}×"])


def print_two_hosts(workloads: list[str], rounds: int) -> None:
    hosts: Remark = ("Hosts used", lambda workload, _: str(hosts_used[workload]))
    print_table("Two hosts at 1 Gbit/s", two_hosts, workloads, rounds, hosts)
    print_table("The same", two_hosts_by_hand, [w for w in workloads if w in SPLIT_BY_HAND], rounds, hosts)


def print_avx2(workloads: list[str], rounds: int) -> None:
    os.environ.update(AVX2)
    print_table("Held to AVX2", against_eager, workloads, rounds)
    for name in AVX2:
        del os.environ[name]


def print_layers(_workloads: list[str], _rounds: int) -> None:
    subprocess.run([ROOT / ".cache/torch/bin/python", PEERS / "layers.py"], env=os.environ | PEER_SETTINGS, check=True)


TABLES: dict[str, Callable[[list[str], int], None]] = {
    "fp32": lambda jobs, rounds: print_table("One process, fp32", one_process, jobs, rounds, share_of_peak("fp32")),
    "bf16": lambda jobs, rounds: print_table(
        "One process, bf16", one_process_in_bf16, jobs, rounds, share_of_peak("bf16")
    ),
    "processes": partial(print_table, "Two processes", two_processes),
    "memory": costs.print_memory_and_start,
    "hosts": print_two_hosts,
    "untuned": lambda _, rounds: print_table("Not tuned to", against_eager, UNTUNED, rounds),
    "avx2": print_avx2,
    "growth": costs.print_growth,
    "planner": planner.main,
    "layers": print_layers,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=[*WORKLOADS, *UNTUNED, "all"], default="all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--tables",
        type=lambda text: text.split(","),
        default=["fp32", "bf16", "processes", "memory"],
        help=f"any of {','.join(TABLES)}; hosts and planner need root (default: the first four)",
    )
    args = parser.parse_args()
    if unknown := set(args.tables) - set(TABLES):
        sys.exit(f"there is no table {', '.join(unknown)}; there are {', '.join(TABLES)}")
    print(f"On {CORES} cores, in fp32 unless marked; the best of {args.rounds} medians")
    for table in args.tables:
        TABLES[table](WORKLOADS if "all" in args.workloads else args.workloads, args.rounds)


if __name__ == "__main__":
    main()
