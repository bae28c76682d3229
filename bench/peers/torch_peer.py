"""Times PyTorch's training step on one of ../jobs, and prints JSON. Under torchrun it uses DDP on gloo."""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch_models import MOMENTUM, WORKLOADS

# As Weft's `random` source has it.
MOST_BATCHES, MOST_DATA_BYTES = 64, 64 << 20


def median_step(loss_of: Callable[[int], torch.Tensor], optimizer: torch.optim.Optimizer, seconds: float) -> float:
    """In milliseconds."""

    def timed(index: int) -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(index)
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    warm = [timed(i) for i in range(4 if seconds else 1)]
    count = torch.tensor(max(5, int(seconds / warm[-1])))
    if dist.is_initialized():
        dist.broadcast(count, 0)
    return statistics.median([timed(i) for i in range(int(count))] if seconds else warm) * 1e3


def split_by_hand(model: nn.Module, ranks: int) -> None:
    """The first dense layer by output and the second by input, which costs one exchange."""
    from torch.distributed.tensor import parallel

    styles = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, dist.init_device_mesh("cpu", (ranks,)), styles)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--compile", action="store_true", help="with CUDA graphs on a GPU")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--tensor-parallel", action="store_true", help="instead of DDP, for mlp and wide")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, default=3, help="0 for a single step")
    parser.add_argument("--wait", action="store_true", help="prints a line once loaded, and starts when input ends")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    torch.set_num_threads(args.threads)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    ranks, rank = int(os.environ.get("WORLD_SIZE", "1")), int(os.environ.get("RANK", "0"))
    torch.manual_seed(0 if args.tensor_parallel else rank)

    workload = WORKLOADS[args.workload]
    shape = (workload.shape[0] // (1 if args.tensor_parallel else ranks), *workload.shape[1:])
    layout = torch.channels_last if len(shape) == 4 else torch.preserve_format
    model = workload.build().to(args.device, memory_format=layout)
    if args.wait:
        # Otherwise loaded on first use, which takes seconds.
        importlib.import_module("torch._inductor.compile_fx")
        print("loaded", flush=True)
        sys.stdin.read()

    def draw() -> torch.Tensor:
        inputs = torch.randint(workload.vocabulary, shape) if workload.vocabulary else torch.randn(shape)
        return inputs.to(args.device, memory_format=layout)

    with torch.no_grad():
        targets = model(draw()[:2]).shape[1:-1].numel() * shape[0]
    count = max(1, min(MOST_BATCHES, MOST_DATA_BYTES // (4 * torch.Size(shape).numel())))
    batches = [(draw(), torch.randint(workload.classes, (targets,), device=args.device)) for _ in range(count)]
    if ranks > 1:
        dist.init_process_group("gloo")
    if args.tensor_parallel:
        split_by_hand(model, ranks)
    elif ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=args.workload != "sparse")

    def loss_of(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(args.device, torch.bfloat16, enabled=args.bf16):
            return F.cross_entropy(model(inputs).flatten(0, -2), labels)

    mode = "reduce-overhead" if args.device == "cuda" else "default"
    forward = torch.compile(loss_of, mode=mode) if args.compile else loss_of
    # A fused updater takes one type of tensor in a group.
    weights = list(model.parameters())
    groups = [{"params": [w for w in weights if type(w) is kind]} for kind in dict.fromkeys(map(type, weights))]
    # Fused SGD cannot take split weights.
    unfused = {"fused": False, "foreach": True} if args.tensor_parallel and workload.updater is MOMENTUM else {}
    optimizer = workload.updater(groups, **unfused)

    step_ms = median_step(lambda index: forward(*batches[index % count]), optimizer, args.seconds)
    state = [tensor for of_one in optimizer.state.values() for tensor in of_one.values() if torch.is_tensor(tensor)]
    if rank == 0:
        print(json.dumps({"step_ms": step_ms, "model_bytes": sum(4 * tensor.numel() for tensor in weights + state)}))
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
