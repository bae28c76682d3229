"""Writes the data and the expected values in this folder, with PyTorch.

After `./dev bench` has installed PyTorch: .cache/torch/bin/python tests/reference/make_net.py
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).parent
BATCH, EPOCHS = 10, 2


class Net(nn.Module):
    """net.pbtxt's net, with smooth layers or with ReLU and max pooling."""

    def __init__(self, smooth):
        super().__init__()
        self.smooth = smooth
        self.conv1 = nn.Conv2d(3, 5, (3, 2), stride=(1, 2), padding=(1, 0))
        self.blocks = nn.ModuleList(
            nn.ModuleDict({"conv": nn.Conv2d(5, 5, 3, padding=1, bias=False)}) for _ in range(2)
        )
        self.fc1 = nn.Linear(60, 11)
        self.fc2 = nn.Linear(11, 4)

    def forward(self, x):
        activate = torch.tanh if self.smooth else torch.relu
        x = (F.avg_pool2d if self.smooth else F.max_pool2d)(activate(self.conv1(x)), 3, 2, 1)
        for block in self.blocks:
            x = x + torch.tanh(block["conv"](x))
        return self.fc2(torch.sigmoid(self.fc1(x.flatten(1))))


def train(name, smooth, start, inputs, labels, **settings):
    net = Net(smooth)
    net.load_state_dict(start)
    optimizer = torch.optim.SGD(net.parameters(), **settings)
    losses = []
    for _ in range(EPOCHS):
        for x, y in zip(inputs.split(BATCH), labels.split(BATCH), strict=True):
            optimizer.zero_grad()
            loss = F.cross_entropy(net(x), y, ignore_index=-1)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    logits = net(inputs).detach()
    accuracy = (logits.argmax(1) == labels).sum() / (labels >= 0).sum()
    test = torch.stack([F.cross_entropy(logits, labels, ignore_index=-1), accuracy])
    save_file(net.state_dict() | {"losses": torch.tensor(losses), "test": test}, HERE / f"{name}.safetensors")


def arrays():
    """The numbers 0 to 23 as NumPy itself saves them."""
    numbers = np.arange(24).reshape(4, 3, 2)
    np.save(HERE / "fortran_big_endian_f8.npy", np.asfortranarray(numbers.astype(">f8")))
    np.save(HERE / "f2.npy", numbers.astype(np.float16))
    with (HERE / "version_2_i2.npy").open("wb") as file:
        np.lib.format.write_array(file, numbers.astype(np.int16), version=(2, 0))


torch.manual_seed(0)
inputs, labels = torch.randn(23, 3, 7, 10), torch.randint(4, (23,))
labels[[2, 11, 12]] = -1
np.save(HERE / "inputs.npy", inputs.numpy())
np.save(HERE / "labels.npy", labels.numpy())
start = Net(True).state_dict()
save_file(start, HERE / "start.safetensors")
train("smooth", True, start, inputs * 0.5, labels, lr=0.5)
train("kinked", False, start, inputs * 0.5, labels, lr=0.2, momentum=0.9)
arrays()
