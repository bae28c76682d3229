"""What a run costs beside its steps: memory, the start, and how both grow."""

import json
import statistics
import tempfile
from pathlib import Path

import runs
from runs import CORES, ROOT


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(titles: list[str]) -> None:
    print()
    print_row(titles)
    print("|---" * len(titles) + "|")


def print_memory_and_start(workloads: list[str], rounds: int) -> None:
    """Memory is the peak resident size less weights and updater state, with PyTorch on its default malloc. The start
    is a whole run of one step, which for Weft includes saving the model."""
    print_head(
        ["Job", "Weft, MB", "PyTorch, MB", "Weft / PyTorch", "Weft, s for one step", "PyTorch, s", "Weft / PyTorch"]
    )
    ratios = []
    for workload in workloads:
        torch = runs.peer_command("torch", workload, f"--threads={CORES}")
        peer = runs.run([*torch, "--seconds=0.5"])
        model_bytes = json.loads(peer.output)["model_bytes"]
        memory = [finished.peak_bytes - model_bytes for finished in (runs.train(workload, "--set=steps: 20")[1], peer)]
        turns = [
            (runs.train(workload, "--set=steps: 1")[1].seconds, runs.run([*torch, "--seconds=0"]).seconds)
            for _ in range(rounds)
        ]
        start = [min(times) for times in zip(*turns, strict=True)]
        ratios.append((memory[0] / memory[1], start[0] / start[1]))
        sizes, times = [f"{size / 1e6:.0f}" for size in memory], [f"{time:.2f}" for time in start]
        print_row([workload, *sizes, f"{ratios[-1][0]:.2f}", *times, f"{ratios[-1][1]:.2f}"])
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True)]
    print_row(["Geometric mean", "", "", means[0], "", "", means[1]])


def dense_job(samples: int = 20_000, layers: int = 4, width: int = 512) -> str:
    return f"""batch_size: 128 epochs: 1 updater {{ learning_rate: 0.0001 adamw {{}} }}
        data {{ train {{ random {{ shape: 512 classes: 10 samples: {samples} }} }} }}
        net {{ layer {{ sequential {{ repeat: {layers // 2}
                 layer {{ dense {{ units: {width} }} }} layer {{ tanh {{}} }}
                 layer {{ dense {{ units: 512 }} }} layer {{ tanh {{}} }} }} }}
               layer {{ dense {{ units: 10 }} }} layer {{ softmax_loss {{}} }} }}"""


def print_growth(_workloads: list[str], rounds: int) -> None:
    """Of whole runs, from start to exit."""
    jobs = {
        "Base": dense_job(),
        "10× the data": dense_job(samples=200_000),
        "10× the layers": dense_job(layers=40),
        "10× the width": dense_job(width=5120),
    }
    print_head(["Job", "Seconds", "Against the base", "Peak MB", "Against the base"])
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for name, text in jobs.items():
            job = Path(folder) / "job.pbtxt"
            job.write_text(text)
            results.append(min((runs.train(job)[1] for _ in range(rounds)), key=lambda finished: finished.seconds))
            (_, seconds, peak), (_, base_seconds, base_peak) = results[-1], results[0]
            growth = [f"{seconds / base_seconds:.1f}×", f"{peak / base_peak:.1f}×"]
            print_row([name, f"{seconds:.2f}", growth[0], f"{peak / 1e6:.0f}", growth[1]])
    step_ms, fashion = runs.train(ROOT / "examples/fashion.pbtxt", f"--data={ROOT}/.cache/fashion-mnist", "--json")
    in_steps = step_ms / 1e3 * json.loads(fashion.output)["steps"]
    print(
        f"\nFashion-MNIST takes {fashion.seconds:.1f} s from start to exit; its steps at their median would take",
        end=" ",
    )
    print(f"{in_steps:.1f} s, or {in_steps / fashion.seconds:.0%} of that.")
