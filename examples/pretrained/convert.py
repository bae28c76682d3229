"""Writes a published model's weights under the names and shapes of its Weft job."""

import argparse
import re

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Weights = dict[str, NDArray[np.float32]]

GPT2_NAMES = {
    r"^wte\.": "embed.",
    r"^wpe\.": "position.",
    r"^ln_f\.": "norm.",
    r"^h\.": "blocks.",
    r"ln_(\d)": r"norm\1",
    r"attn\.c_attn\.": "attention.in_proj_",
    r"attn\.c_proj": "attention.out_proj",
    r"mlp\.c_fc": "up",
    r"mlp\.c_proj": "down",
}


def from_gpt2(published: Weights) -> Weights:
    """For bench/jobs/gpt2.pbtxt."""
    weights = {}
    for name, value in published.items():
        if name.endswith(".attn.bias"):  # the causal mask
            continue
        # Its blocks keep their matrices as [inputs, outputs].
        matrix = np.ascontiguousarray(value.T) if name.startswith("h.") else value
        for pattern, replacement in GPT2_NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = matrix
    return weights


def convert(model: str, path: str) -> None:
    published = load_file(hf_hub_download(model, "model.safetensors"))
    # resnet18.pbtxt uses timm's own names.
    save_file(from_gpt2(published) if "gpt2" in model else published, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["timm/resnet18.a1_in1k", "openai-community/gpt2"])
    parser.add_argument("out", help="a safetensors file, for --init")
    args = parser.parse_args()
    convert(args.model, args.out)
