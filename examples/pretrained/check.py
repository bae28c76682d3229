"""Checks that weights move both ways: Weft's scores must be those of timm and of transformers.

Weft is given their scores as the labels of a squared-error loss.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from convert import convert
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
RESNET, GPT2 = ROOT / "examples/pretrained/resnet18.pbtxt", ROOT / "bench/jobs/gpt2.pbtxt"
TOLERANCE = 1e-4


def train(job: Path, weights: Path, out: Path, settings: str) -> str:
    options: list[str | Path] = ["--json", "--data", out.parent, "--init", weights, "--out", out, "--set", settings]
    return subprocess.check_output([ROOT / "build/bin/weft", "train", job, *options], text=True)


def compare(title: str, job: Path, weights: Path, inputs: torch.Tensor, scores: torch.Tensor) -> bool:
    source = '{ npy { inputs: "x.npy" labels: "y.npy" } }'
    settings = f'steps: 0 data {{ train {source} test {source} }} net {{ layer {{ name: "loss" mse_loss {{}} }} }}'
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", inputs.numpy())
        np.save(f"{folder}/y.npy", scores.numpy())
        squared_error = json.loads(train(job, weights, Path(folder) / "run", settings))["test"]["loss"]
    error = math.sqrt(squared_error) / float(scores.std(-1).mean())
    print(f"{title}: the scores differ by {error:.1e} of their spread")
    return error < TOLERANCE


def check_all(folder: Path) -> list[bool]:
    images = torch.randn(8, 3, 224, 224)
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    convert("timm/resnet18.a1_in1k", str(published := folder / "resnet18.safetensors"))
    results = [compare("ResNet-18, into Weft", RESNET, published, images, resnet(images))]

    train(RESNET, published, folder / "tuned", "cluster { workers: 2 }")
    resnet.load_state_dict(load_file(tuned := folder / "tuned/model.safetensors"))
    results.append(compare("ResNet-18, trained in Weft, into PyTorch", RESNET, tuned, images, resnet(images)))

    text = "A weft is the thread that a loom draws over and under the warp, from one edge of the cloth to the other."
    tokens = AutoTokenizer.from_pretrained("openai-community/gpt2")(text, return_tensors="pt").input_ids
    scores = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").eval()(tokens).logits
    convert("openai-community/gpt2", str(published := folder / "gpt2.safetensors"))
    return [*results, compare("GPT-2, into Weft", GPT2, published, tokens, scores)]


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        sys.exit(0 if all(check_all(Path(scratch))) else 1)
