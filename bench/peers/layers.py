"""Times each layer's forward and backward pass in Weft and in PyTorch, in turn. Run it as ./dev bench --tables layers.

A layer that keeps its input's shape is timed as the difference between a net with several of it and one with none.
Any other is timed together with a first layer that has weights, and a loss.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn
from torch_models import CausalAttention, Outputs
from torch_peer import median_step

WEFT = Path(__file__).resolve().parents[2] / "build/bin/weft"
COPIES, ROUNDS, SECONDS = 4, 3, 0.15
# [batch, time, features], and [batch, channels, height, width].
SEQUENCES, IMAGES = [(4, 16, 64), (16, 256, 384)], [(4, 16, 12, 12), (32, 64, 56, 56)]


class Function(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


class Positions(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape[1:]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.weight


class Case(NamedTuple):
    # N stands for the features or channels.
    text: str
    build: Callable[[int], nn.Module]
    sizes: Sequence[tuple[int, ...]] = SEQUENCES
    repeats: bool = True
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = F.mse_loss


def conv(text: str, kernel: int, **settings: int) -> Case:
    pad = kernel // 2 * settings.get("dilation", 1)
    return Case(
        f"conv {{ channels: N kernel: {kernel} pad: {pad} {text}}}",
        lambda n: nn.Conv2d(n, n, kernel, padding=pad, **settings),
        list(IMAGES),
        "stride" not in settings,
    )


def function(text: str, body: Callable[[torch.Tensor], torch.Tensor], repeats: bool = True) -> Case:
    return Case(text, lambda _: Function(body), repeats=repeats)


def loss(text: str, body: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> Case:
    return Case(text, lambda _: nn.Identity(), repeats=False, loss=body)


CASES = [
    Case("dense { units: N }", lambda n: nn.Linear(n, n)),
    conv("", 1),
    conv("", 3),
    conv("stride: 2 ", 3, stride=2),
    conv("dilation: 2 groups: 4 ", 3, dilation=2, groups=4),
    Case("max_pool { kernel: 3 stride: 1 pad: 1 }", lambda _: nn.MaxPool2d(3, 1, 1), list(IMAGES)),
    Case("avg_pool { kernel: 3 stride: 1 pad: 1 }", lambda _: nn.AvgPool2d(3, 1, 1), list(IMAGES)),
    Case("batch_norm {}", nn.BatchNorm2d, list(IMAGES)),
    Case("lrn {}", lambda _: nn.LocalResponseNorm(5), list(IMAGES)),
    Case("layer_norm {}", nn.LayerNorm),
    Case("rms_norm {}", nn.RMSNorm),
    *(function(name + " {}", getattr(F, name)) for name in ("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu")),
    function("gelu { tanh: true }", lambda x: F.gelu(x, approximate="tanh")),
    function("dropout { rate: 0.1 }", lambda x: F.dropout(x, 0.1)),
    function("softmax {}", lambda x: x.softmax(-1)),
    function("log_softmax {}", lambda x: x.log_softmax(-1)),
    function('add {} input: ["in", "in"]', lambda x: x + x),
    function('multiply {} input: ["in", "data"]', lambda x: x * x.detach()),
    function('concat {} input: ["in", "in"]', lambda x: torch.cat([x, x], -1), False),
    function("slice { end: 48 }", lambda x: x[..., :48], False),
    function("last_step {}", lambda x: x[:, -1], False),
    function("mean_step {}", lambda x: x.mean(1), False),
    Case("attention { heads: 4 causal: true }", lambda n: CausalAttention(n, 4)),
    Case("lstm { units: N }", lambda n: Outputs(nn.LSTM(n, n, batch_first=True))),
    Case("gru { units: N }", lambda n: Outputs(nn.GRU(n, n, batch_first=True))),
    Case("embedding { units: N }", lambda n: nn.Embedding(n, n), repeats=False),
    Case("one_hot {}", lambda n: Function(lambda x: F.one_hot(x, n).float()), repeats=False),
    function("position_embedding {}", lambda x: x, False),
    loss("mse_loss {}", F.mse_loss),
    loss("binary_loss {}", F.binary_cross_entropy_with_logits),
    loss("softmax_loss {}", lambda x, y: F.cross_entropy(x.flatten(0, 1), y.flatten())),
    loss("nll_loss {}", lambda x, y: F.nll_loss(x.flatten(0, 1), y.flatten())),
]


def time_weft(job: str, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "job.pbtxt").write_text(f"{job} steps: {steps}")
        subprocess.run([WEFT, "train", path, "--out", f"{folder}/run"], check=True, capture_output=True)
        lines = Path(f"{folder}/run/metrics.jsonl").read_text().splitlines()
    return statistics.median(float(json.loads(line)["step_ms"]) for line in lines[4:])


def time_net(case: Case, shape: tuple[int, ...], copies: int) -> tuple[float, float]:
    """Weft's and PyTorch's best medians."""
    width = shape[1] if len(shape) == 4 else shape[2]
    kind = case.text.split()[0]
    texts = [f"sequential {{ layer {{ {case.text.replace('N', str(width))} }} }}"] * copies
    layers = [case.build(width) for _ in range(copies)]
    vocabulary = ""
    if kind in ("embedding", "one_hot"):
        inputs, vocabulary = torch.randint(width, shape[:2]), f"vocabulary: {width}"
        texts, layers = [*texts, "position_embedding {}"], [*layers, Positions(shape)]
    elif len(shape) == 4:
        inputs = torch.randn(shape[0], 1, *shape[2:]).to(memory_format=torch.channels_last)
        texts, layers = [f"conv {{ channels: {width} kernel: 1 }}", *texts], [nn.Conv2d(1, width, 1), *layers]
    else:
        inputs = torch.randn(shape)
        texts = ["position_embedding {}", *([] if kind == "position_embedding" else texts)]
        layers = [Positions(shape), *layers]
    net = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    labels, classes = torch.rand_like(net(inputs).detach()), "classes: 2"
    if kind in ("softmax_loss", "nll_loss"):
        labels, classes = torch.randint(width, shape[:2]), f"classes: {width}"
    if not kind.endswith("_loss"):
        texts.append("mse_loss {}")
    data = f"shape: {list(inputs.shape[1:])} label_shape: {list(labels.shape[1:])} samples: {shape[0]}"
    job = f"batch_size: {shape[0]} data {{ train {{ random {{ {data} {classes} {vocabulary} }} }} }} "
    job += f"net {{ {' '.join(f'layer {{ {text} }}' for text in texts)} }} updater {{ learning_rate: 0 sgd {{}} }}"
    optimizer = torch.optim.SGD(net.parameters(), lr=0, fused=True)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        theirs.append(median_step(lambda _: case.loss(net(inputs), labels), optimizer, SECONDS))
        ours.append(time_weft(job, 9 + int(SECONDS * 1e3 / theirs[0])))
    return min(ours), min(theirs)


def main() -> None:
    print("| Layer, ms: Weft / PyTorch | Small | Large | PyTorch / Weft |\n|---|---|---|---|")
    for case in CASES:
        if not case.text.startswith(tuple(sys.argv[1:]) or ""):
            continue
        times = []
        for shape in case.sizes:
            ours, theirs = time_net(case, shape, COPIES if case.repeats else 1)
            if case.repeats:
                ours_without, theirs_without = time_net(case, shape, 0)
                ours, theirs = (ours - ours_without) / COPIES, (theirs - theirs_without) / COPIES
            times.append((ours, theirs))
        cells = " | ".join(f"{ours:.3g} / {theirs:.3g}" for ours, theirs in times)
        print(
            f"| `{case.text}` | {cells} | {', '.join(f'{theirs / ours:.1f}×' for ours, theirs in times)} |", flush=True
        )


if __name__ == "__main__":
    main()
