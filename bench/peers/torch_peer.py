"""Prints PyTorch's median milliseconds for a training step of one of ../jobs. Under torchrun it uses DDP on gloo."""

import argparse
import itertools
import os
import statistics
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


def mlp(widths: list[int], activation: type[nn.Module]) -> nn.Module:
    layers = [layer for a, b in itertools.pairwise(widths) for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


def lenet() -> nn.Module:
    first = [nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), mlp([3136, 512, 10], nn.ReLU))


# The model, the shape of the global batch, and whether the updater is AdamW.
WORKLOADS = {
    "mlp": (lambda: mlp([784, 1568, 10], nn.Sigmoid), (64, 784), False),
    "lenet": (lenet, (128, 1, 28, 28), False),
    "wide": (lambda: mlp([784, 4096, 4096, 10], nn.ReLU), (128, 784), True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    ranks, rank = int(os.environ.get("WORLD_SIZE", "1")), int(os.environ.get("RANK", "0"))
    torch.manual_seed(rank)

    build, (batch, *sample), uses_adam = WORKLOADS[args.workload]
    layout = torch.channels_last if len(sample) == 3 else torch.preserve_format
    model = build().to(memory_format=layout)
    if ranks > 1:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if uses_adam:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    rows = batch // ranks
    batches = [(torch.randn(rows, *sample).to(memory_format=layout), torch.randint(10, (rows,))) for _ in range(64)]

    def loss_of(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(model(inputs), labels)

    forward = torch.compile(loss_of) if args.compile else loss_of

    def step(index: int) -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = forward(*batches[index % len(batches)])
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    warm = [step(i) for i in range(4)]
    count = torch.tensor(max(5, int(args.seconds / warm[-1])))
    if ranks > 1:
        dist.broadcast(count, 0)
    median = statistics.median(step(i) for i in range(int(count)))
    if rank == 0:
        print(median * 1e3)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
