"""Times loading, predicting and generating in Weft and in pandas or PyTorch, in turn, and prints a table.

Run it in the environment of peers/loading.yml: python bench/loading.py [tables] [images] [predict] [generate]
Weft's times are those of its whole command. The peers' leave out starting Python and importing.
"""

import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from runs import CORES, JOBS, PEER_SETTINGS, ROOT, WEFT, run
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch import nn
from torchvision import datasets, transforms
from transformers import GPT2LMHeadModel

ROUNDS = 3
PHOTOS = 1024
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
RANDOM = np.random.default_rng(0)
# So small that loading is all there is to time.
LEAST_NET = "layer { flatten {} } layer { slice { end: 2 } } layer { dense { units: 2 } }"


def weft(*arguments: str | Path) -> str:
    return run(["env", *(f"--unset={name}" for name in PEER_SETTINGS), WEFT, *arguments]).output


def write_job(source: str, net: str, end: str = "steps: 1") -> None:
    Path("job.pbtxt").write_text(
        f"batch_size: 64 {end} data {{ train {{ {source} }} }} updater {{ learning_rate: 0.001 sgd {{}} }}"
        f"net {{ {net} layer {{ softmax_loss {{}} }} }}"
    )


def train() -> Path:
    run = Path(tempfile.mkdtemp(dir="."))
    weft("train", "job.pbtxt", "--out", run)
    return run


def compare(title: str, ours: Callable[[], object], *peers: Callable[[], object]) -> None:
    """Of several ways to run the peer, the fastest counts."""
    times: list[list[float]] = [[] for _ in (ours, *peers)]
    for _ in range(ROUNDS):
        for work, own in zip((ours, *peers), times, strict=True):
            start = time.perf_counter()
            work()
            own.append(time.perf_counter() - start)
    first, *others = map(statistics.median, times)
    print(f"| {title} | {first:.2f} s | {min(others):.2f} s | {min(others) / first:.1f}× |", flush=True)


def write_table(rows: int, numeric: int, text: int) -> str:
    table = pd.DataFrame(RANDOM.normal(size=(rows, numeric)).round(5)).add_prefix("x")
    for name in [*(f"c{i}" for i in range(text)), "y"]:
        table[name] = RANDOM.choice(["north", "south", "far east", "west, coastal"][: 2 if name == "y" else 4], rows)
    table.to_csv("table.csv", index=False)
    return f"{rows:,} rows of {numeric} numbers, {text} texts and a class, {os.path.getsize('table.csv') / 1e6:.0f} MB"


def write_photos(folder: str, count: int, size: tuple[int, int], ending: str) -> None:
    """Parts of scikit-learn's two sample photographs."""
    for label, pixels in enumerate(load_sample_images().images):
        os.makedirs(f"{folder}/{label}")
        for index in range(count // 2):
            left, top = RANDOM.integers(0, [140, 52])
            part = Image.fromarray(pixels[top : top + 375, left : left + 500])
            part.resize(size).save(f"{folder}/{label}/{index}.{ending}", quality=90)


def load_twice(folder: str, steps: list[Any], workers: int) -> None:
    steps = [*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD, inplace=True)]
    images = datasets.ImageFolder(folder, transforms.Compose(steps))
    batches = torch.utils.data.DataLoader(images, 64, shuffle=True, num_workers=workers, persistent_workers=True)
    for _ in range(2):
        for _ in batches:
            pass


def time_tables() -> None:
    for shape in [(300_000, 50, 0), (1_000_000, 6, 5)]:
        title = write_table(*shape)
        write_job('csv { path: "table.csv" label: "y" }', LEAST_NET)
        compare(f"Reading {title}", train, partial(pd.read_csv, "table.csv"))


def time_images() -> None:
    write_photos("photos", PHOTOS, (500, 375), "jpg")
    write_photos("icons", 8 * PHOTOS, (32, 32), "png")
    random_crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    for title, folder, settings, steps in [
        ("500 × 375 JPEG, random crop of 224", "photos", "random_resized_crop: 224 flip: true", random_crop),
        (
            "500 × 375 JPEG, resized and cropped",
            "photos",
            "resize: 256 center_crop: 224",
            [transforms.Resize(256), transforms.CenterCrop(224)],
        ),
        ("32 × 32 PNG", "icons", "", []),
    ]:
        write_job(f'images {{ path: "{folder}" {settings} mean: {MEAN} std: {STD} }}', LEAST_NET, "epochs: 2")
        peers = [partial(load_twice, folder, steps, workers) for workers in (CORES, CORES + 1)]
        compare(f"Two epochs of {len(list(Path(folder).glob('*/*'))):,}: {title}", train, *peers)


def compare_predictions(title: str, data: str, net: nn.Module, batches: Callable[[int], Any]) -> None:
    run = train()
    net.load_state_dict(load_file(run / "model.safetensors"))

    def predict(size: int) -> None:
        with torch.inference_mode():
            np.save("theirs.npy", torch.cat([net(batch).softmax(1) for batch in batches(size)]).numpy())

    ours = partial(weft, "predict", run, data, "--out", "ours.npy")
    compare(f"Predicting {title}", ours, partial(predict, 128), partial(predict, 1024))
    np.testing.assert_allclose(np.load("ours.npy"), np.load("theirs.npy"), atol=1e-4)


def time_predictions() -> None:
    title = write_table(300_000, 50, 0)
    sizes = {0: 256, 2: 256, 4: 2}
    layers = "layer { relu {} }".join(f'layer {{ name: "{at}" dense {{ units: {n} }} }}' for at, n in sizes.items())
    write_job('csv { path: "table.csv" label: "y" }', layers)
    known = pd.read_csv("table.csv").drop(columns="y")
    mean, deviation = known.mean().to_numpy(), known.std(ddof=0).to_numpy()

    def rows(size: int) -> Any:
        numbers = pd.read_csv("table.csv").drop(columns="y").to_numpy()
        return torch.from_numpy(((numbers - mean) / deviation).astype("f4", order="C")).split(size)

    dense = nn.Sequential(nn.Linear(50, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2))
    compare_predictions(f"{title}, with three dense layers", "table.csv", dense, rows)

    np.save("x.npy", RANDOM.normal(size=(20_000, 3, 32, 32)).astype("f4"))
    np.save("y.npy", RANDOM.integers(0, 10, 20_000))
    stage = 'layer {{ name: "{}" conv {{ channels: {} kernel: 3 pad: 1 }} }} layer {{ relu {{}} }}'
    stage += "layer {{ max_pool {{ kernel: 2 }} }}"
    head = 'layer { flatten {} } layer { name: "7" dense { units: 10 } }'
    write_job('npy { inputs: "x.npy" labels: "y.npy" }', stage.format(0, 32) + stage.format(3, 64) + head)
    stages = [
        part for n in [(3, 32), (32, 64)] for part in (nn.Conv2d(*n, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2))
    ]
    convolutional = nn.Sequential(*stages, nn.Flatten(), nn.Linear(4096, 10)).to(memory_format=torch.channels_last)
    compare_predictions(
        "20,000 arrays of 3 × 32 × 32, with two convolutions",
        "x.npy",
        convolutional,
        lambda size: torch.from_numpy(np.load("x.npy")).split(size),
    )


def time_generation() -> None:
    """With the published GPT-2, which it downloads. Both sides load the weights, and must write the same tokens."""
    name = "openai-community/gpt2"
    run([sys.executable, ROOT / "examples/pretrained/convert.py", name, "gpt2.safetensors"])
    np.save("ids.npy", np.arange(2048))
    settings = 'steps: 0 batch_size: 1 data { train { text { path: "ids.npy" length: 1024 } } }'
    weft("train", JOBS / "gpt2.pbtxt", "--data=.", "--init=gpt2.safetensors", "--out=gpt2", "--set", settings)
    texts: set[tuple[int, ...]] = set()

    def ours(prompt: list[int], count: int) -> None:
        ids = weft("generate", "gpt2", "--prompt", " ".join(map(str, prompt)), f"--length={count}", "--temperature=0")
        texts.add(tuple(map(int, ids.split())))

    def theirs(prompt: list[int], count: int) -> None:
        net = GPT2LMHeadModel.from_pretrained(name)
        ids = net.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False, eos_token_id=None)
        texts.add(tuple(ids[0].tolist()))

    for given, count in [(8, 200), (900, 100)]:
        prompt = RANDOM.integers(0, 50_000, given).tolist()
        title = f"Generating {count} tokens after {given} with GPT-2"
        compare(title, partial(ours, prompt, count), partial(theirs, prompt, count))
        assert len(texts) == 1, texts
        texts.clear()


def main() -> None:
    if not PEER_SETTINGS.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | PEER_SETTINGS)
    warnings.filterwarnings("ignore", "This DataLoader will create")
    parts = {"tables": time_tables, "images": time_images, "predict": time_predictions, "generate": time_generation}
    print("| Task | Weft | Peer | Speed-up |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
