"""The jobs of ../jobs, as PyTorch models."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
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
    def __init__(self, body: list[nn.Module], inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.skip = normed_conv(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.relu(self.body(x) + self.skip(x))


def normed_conv(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def resnet20() -> nn.Module:
    blocks = [
        Residual([normed_conv(a, b, 3, b // a), nn.ReLU(), normed_conv(b, b, 3, 1)], a, b, b // a)
        for a, b in itertools.pairwise([16] * 4 + [32] * 3 + [64] * 3)
    ]
    return nn.Sequential(normed_conv(3, 16, 3, 1), nn.ReLU(), *blocks, *pooled_head(64, 10))


def resnet50() -> nn.Module:
    blocks = []
    for a, b in itertools.pairwise([64] + [256] * 3 + [512] * 4 + [1024] * 6 + [2048] * 3):
        narrow, stride = b // 4, 2 if b == 2 * a else 1
        body = [normed_conv(a, narrow, 1, 1), nn.ReLU(), normed_conv(narrow, narrow, 3, stride), nn.ReLU()]
        blocks.append(Residual([*body, normed_conv(narrow, b, 1, 1)], a, b, stride))
    return nn.Sequential(normed_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks, *pooled_head(2048, 1000))


def pooled_head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


# Channels, kernel, stride, padding, and whether a pool follows.
Stage = tuple[int, int, int, int, bool]


def convolutions(stages: list[Stage], pool: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, (outputs, kernel, stride, pad, pooled) in zip([3] + [s[0] for s in stages], stages, strict=False):
        layers += [nn.Conv2d(inputs, outputs, kernel, stride, pad), nn.ReLU()] + [nn.MaxPool2d(pool, 2)] * pooled
    return layers


def imagenet(stages: list[Stage], pool: int, widths: list[int]) -> nn.Module:
    head = mlp([*widths, 1000], lambda: nn.Sequential(nn.ReLU(), nn.Dropout()))
    return nn.Sequential(*convolutions(stages, pool), nn.Flatten(), head)


def threes(*channels: int) -> list[Stage]:
    """3x3 convolutions, and then a pool."""
    return [(count, 3, 1, 1, index == len(channels) - 1) for index, count in enumerate(channels)]


ALEXNET = [(64, 11, 4, 2, True), (192, 5, 1, 2, True), *threes(384, 256, 256)]
OVERFEAT = [(96, 11, 4, 0, True), (256, 5, 1, 0, True), *threes(512, 1024, 1024)]
VGG_A = threes(64) + threes(128) + threes(256, 256) + threes(512, 512) * 2
PHOTOS = [(24, 7, 2, 3, True), *threes(48), *threes(96), *threes(96)]


class Outputs(nn.Module):
    """A recurrent layer without its final state."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x)[0]


def lstm() -> nn.Module:
    return nn.Sequential(nn.Embedding(256, 64), Outputs(nn.LSTM(64, 256, 2, batch_first=True)), nn.Linear(256, 256))


def gru() -> nn.Module:
    return nn.Sequential(Outputs(nn.GRU(40, 150, batch_first=True, bidirectional=True)), nn.Linear(300, 30))


class CausalAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.enter, self.leave = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.enter(x).chunk(3, -1)]
        return self.leave(F.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, heads: int, blocks: int) -> None:
        super().__init__()
        self.embed, self.position = nn.Embedding(vocabulary, width), nn.Parameter(torch.zeros(length, width))
        nn.init.normal_(self.embed.weight, std=0.02)
        self.branches, self.norm = nn.ModuleList(), nn.LayerNorm(width)
        for _ in range(blocks):
            for branch in (CausalAttention(width, heads), mlp([width, 4 * width, width], partial(nn.GELU, "tanh"))):
                self.branches.append(nn.Sequential(nn.LayerNorm(width), branch))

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
    "gpt": Workload(partial(Gpt, 256, 128, 256, 4, 4), (16, 128), ADAMW, 256, 256),
    "wide": Workload(lambda: mlp([784, 4096, 4096, 10], nn.ReLU), (128, 784), ADAMW),
    "sparse": Workload(sparse, (512, 26), partial(torch.optim.Adagrad, lr=0.01), 2, 1_000_000),
    "alexnet": Workload(partial(imagenet, ALEXNET, 3, [9216, 4096, 4096]), (128, 3, 224, 224), MOMENTUM, 1000),
    "overfeat": Workload(partial(imagenet, OVERFEAT, 2, [36864, 3072, 4096]), (128, 3, 231, 231), MOMENTUM, 1000),
    "vgg_a": Workload(partial(imagenet, VGG_A, 2, [25088, 4096, 4096]), (64, 3, 224, 224), MOMENTUM, 1000),
    "resnet50": Workload(resnet50, (64, 3, 224, 224), MOMENTUM, 1000),
    "gpt2": Workload(partial(Gpt, 50257, 1024, 768, 12, 12), (8, 1024), ADAMW, 50257, 50257),
    "odd": Workload(lambda: mlp([333, 1001, 257, 77, 13], nn.Tanh), (37, 333), ADAMW, 13),
    "batch_1": Workload(lenet, (1, 1, 28, 28), MOMENTUM),
    "batch_1024": Workload(lambda: mlp([512, 1024, 1024, 100], nn.ReLU), (1024, 512), MOMENTUM, 100),
    "photos": Workload(lambda: nn.Sequential(*convolutions(PHOTOS, 2), *pooled_head(96, 10)), (8, 3, 224, 224), ADAMW),
    "long": Workload(partial(Gpt, 256, 2048, 96, 3, 2), (1, 2048), ADAMW, 256, 256),
    "gru": Workload(gru, (20, 100, 40), ADAMW, 30),
    "tiny": Workload(lambda: mlp([4, 8, 3], nn.Tanh), (16, 4), MOMENTUM, 3),
}
