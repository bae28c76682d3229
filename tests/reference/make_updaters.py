"""Writes updaters.safetensors: what PyTorch's updaters and schedules make of given gradients.

After `./dev bench` has installed PyTorch: .cache/torch/bin/python tests/reference/make_updaters.py
"""

from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn, optim
from torch.optim import lr_scheduler as schedules

HERE = Path(__file__).parent
STEPS = 9

RULES = {
    "learning_rate: 0.1 sgd { weight_decay: 0.05 }": partial(optim.SGD, lr=0.1, weight_decay=0.05),
    "sgd { momentum: 0.9 }": partial(optim.SGD, momentum=0.9),
    "learning_rate: 0.1 sgd { momentum: 0.8 nesterov: true weight_decay: 0.05 }": partial(
        optim.SGD, lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.05
    ),
    "adagrad { epsilon: 1e-3 weight_decay: 0.2 }": partial(optim.Adagrad, eps=1e-3, weight_decay=0.2),
    "rmsprop { alpha: 0.8 epsilon: 1e-3 momentum: 0.5 weight_decay: 0.2 }": partial(
        optim.RMSprop, alpha=0.8, eps=1e-3, momentum=0.5, weight_decay=0.2
    ),
    "adadelta { rho: 0.7 epsilon: 1e-3 weight_decay: 0.2 }": partial(
        optim.Adadelta, rho=0.7, eps=1e-3, weight_decay=0.2
    ),
}
for rule in (optim.Adam, optim.AdamW, optim.Adamax):
    settings = "{ beta1: 0.7 beta2: 0.9 epsilon: 1e-3 weight_decay: 0.2 }"
    RULES[f"learning_rate: 0.05 {rule.__name__.lower()} {settings}"] = partial(
        rule, lr=0.05, betas=(0.7, 0.9), eps=1e-3, weight_decay=0.2
    )
for rule in (optim.Adam, optim.AdamW, optim.Adamax, optim.Adagrad, optim.RMSprop, optim.Adadelta):
    RULES[rule.__name__.lower() + " {}"] = rule


def warm_cosine(optimizer):
    warm_up = schedules.LinearLR(optimizer, start_factor=1 / 3, total_iters=2)
    return schedules.SequentialLR(optimizer, [warm_up, schedules.CosineAnnealingLR(optimizer, STEPS - 3)], [3])


SCHEDULES = {
    "constant {}": partial(schedules.ConstantLR, factor=1),
    "step { every_steps: 2 gamma: 0.5 }": partial(schedules.StepLR, step_size=2, gamma=0.5),
    "table { steps: [2, 7] }": partial(schedules.MultiStepLR, milestones=[2, 7]),
    "table { steps: [2, 7] rates: [0.2, 0.05] }": partial(
        schedules.LambdaLR, lr_lambda=lambda t: 1 if t < 2 else 2 if t < 7 else 0.5
    ),
    "linear { final_rate: 0.02 steps: 5 }": partial(schedules.LinearLR, start_factor=1, end_factor=0.2, total_iters=5),
    "cosine { final_rate: 0.02 }": partial(schedules.CosineAnnealingLR, T_max=STEPS, eta_min=0.02),
    "exponential { gamma: 0.8 }": partial(schedules.ExponentialLR, gamma=0.8),
    "inverse { gamma: 0.3 power: 0.75 }": partial(schedules.LambdaLR, lr_lambda=lambda t: (1 + 0.3 * t) ** -0.75),
    "inverse_time { decay_steps: 4 }": partial(schedules.LambdaLR, lr_lambda=lambda t: 4 / (4 + t)),
    "warmup_steps: 3 cosine {}": warm_cosine,
}

torch.manual_seed(0)
START, GRADIENTS = torch.randn(37), torch.randn(STEPS, 37) * torch.logspace(-4, 1, 37)


def run(rule, schedule=SCHEDULES["constant {}"], clip_value=None):
    weight = nn.Parameter(START.double())
    optimizer = rule([weight])
    scheduler = schedule(optimizer)
    for gradient in GRADIENTS:
        weight.grad = gradient.double()
        if clip_value:
            nn.utils.clip_grad_value_(weight, clip_value)
        optimizer.step()
        scheduler.step()
    return weight.detach().float()


plain = partial(optim.SGD, lr=0.1)
results = {text: run(rule) for text, rule in RULES.items()}
results |= {f"learning_rate: 0.1 sgd {{}} schedule {{ {text} }}": run(plain, how) for text, how in SCHEDULES.items()}
results["learning_rate: 0.1 sgd {} clip_value: 0.5"] = run(plain, clip_value=0.5)
# Each result is named by the updater's text.
save_file({"start": START, "gradients": GRADIENTS} | results, HERE / "updaters.safetensors")
