"""Prints PyTorch's median milliseconds for a training step of one of ../jobs. Under torchrun it uses DDP on gloo."""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


def mlp(widths: list[int], activation: Callable[[], nn.Module]) -> nn.Module:
    layers = [layer for a, b in itertools.pairwise(widths) for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


def lenet() -> nn.Module:
    first = [nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), mlp([3136, 512, 10], nn.ReLU))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = normed_conv(inputs, outputs, 3, stride), normed_conv(outputs, outputs, 3, 1)
        self.skip = normed_conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.skip(x))


def normed_conv(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def resnet20() -> nn.Module:
    blocks = [Residual(a, b) for a, b in itertools.pairwise([16] * 4 + [32] * 3 + [64] * 3)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(normed_conv(3, 16, 3, 1), nn.ReLU(), *blocks, *head)


class Outputs(nn.Module):
    """A recurrent layer without its final state."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x)[0]


def lstm() -> nn.Module:
    return nn.Sequential(nn.Embedding(256, 64), Outputs(nn.LSTM(64, 256, 2, batch_first=True)), nn.Linear(256, 256))


class CausalAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.enter, self.leave = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.enter(x).chunk(3, -1)]
        return self.leave(F.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.position = nn.Embedding(256, 256), nn.Parameter(torch.zeros(128, 256))
        nn.init.normal_(self.embed.weight, std=0.02)
        self.branches, self.norm = nn.ModuleList(), nn.LayerNorm(256)
        for _ in range(4):
            for branch in (CausalAttention(256, 4), mlp([256, 1024, 256], partial(nn.GELU, "tanh"))):
                self.branches.append(nn.Sequential(nn.LayerNorm(256), branch))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens) + self.position
        for branch in self.branches:
            x = x + branch(x)
        return F.linear(self.norm(x), self.embed.weight)


def sparse() -> nn.Module:
    return nn.Sequential(nn.Embedding(1_000_000, 32, sparse=True), nn.Flatten(), mlp([832, 256, 128, 2], nn.ReLU))


class Workload(NamedTuple):
    build: Callable[[], nn.Module]
    # Of the global batch.
    shape: tuple[int, ...]
    updater: Callable[..., torch.optim.Optimizer]
    classes: int = 10
    # If the inputs are ids.
    vocabulary: int = 0


MOMENTUM = partial(torch.optim.SGD, lr=0.01, momentum=0.9, fused=True)
ADAMW = partial(torch.optim.AdamW, lr=1e-4, fused=True)
WORKLOADS = {
    "mlp": Workload(lambda: mlp([784, 1568, 10], nn.Sigmoid), (64, 784), MOMENTUM),
    "lenet": Workload(lenet, (128, 1, 28, 28), MOMENTUM),
    "resnet20": Workload(resnet20, (128, 3, 32, 32), MOMENTUM),
    "lstm": Workload(lstm, (32, 64), ADAMW, 256, 256),
    "gpt": Workload(Gpt, (16, 128), ADAMW, 256, 256),
    "wide": Workload(lambda: mlp([784, 4096, 4096, 10], nn.ReLU), (128, 784), ADAMW),
    "sparse": Workload(sparse, (512, 26), partial(torch.optim.Adagrad, lr=0.01), 2, 1_000_000),
}


def median_step(loss_of: Callable[[int], torch.Tensor], optimizer: torch.optim.Optimizer, seconds: float) -> float:
    """In milliseconds."""

    def step(index: int) -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(index)
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    warm = [step(i) for i in range(4)]
    count = torch.tensor(max(5, int(seconds / warm[-1])))
    if dist.is_initialized():
        dist.broadcast(count, 0)
    return statistics.median(step(i) for i in range(int(count))) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    ranks, rank = int(os.environ.get("WORLD_SIZE", "1")), int(os.environ.get("RANK", "0"))
    torch.manual_seed(rank)

    workload = WORKLOADS[args.workload]
    shape = (workload.shape[0] // ranks, *workload.shape[1:])
    layout = torch.channels_last if len(shape) == 4 else torch.preserve_format
    model = workload.build().to(memory_format=layout)

    def draw() -> torch.Tensor:
        inputs = torch.randint(workload.vocabulary, shape) if workload.vocabulary else torch.randn(shape)
        return inputs.to(memory_format=layout)

    targets = model(draw()).shape[:-1].numel()
    batches = [(draw(), torch.randint(workload.classes, (targets,))) for _ in range(64)]
    if ranks > 1:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=args.workload != "sparse")

    def loss_of(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            return F.cross_entropy(model(inputs).flatten(0, -2), labels)

    forward = torch.compile(loss_of) if args.compile else loss_of
    optimizer = workload.updater(model.parameters())
    median = median_step(lambda index: forward(*batches[index % len(batches)]), optimizer, args.seconds)
    if rank == 0:
        print(median)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
