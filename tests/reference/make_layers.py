"""Writes layers.json and layers.safetensors: small jobs that cover every layer, and what PyTorch makes of them.

After `./dev bench` has installed PyTorch: .cache/torch/bin/python tests/reference/make_layers.py
"""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).parent
SAMPLES, BATCH, EPOCHS, RATE = 11, 4, 2, 0.25
JOBS, TENSORS = {}, {}

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)


def normal(*shape):
    return torch.randn(SAMPLES, *shape).float().double()


def ids(limit, *shape):
    return torch.randint(limit, (SAMPLES, *shape))


def entropy(scores, labels, **settings):
    return F.cross_entropy(scores.flatten(0, -2), labels.flatten(), ignore_index=-1, **settings)


def case(name, layers, modules, loss_of, inputs, labels, data="", updater="", clip_norm=None, rates=None, noise=0.2):
    """`loss_of(modules, inputs, labels)` is `layers` in PyTorch. `rates` holds parameters' lr_mult."""
    net = nn.ModuleDict(modules)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.copy_((parameter + noise * torch.randn_like(parameter)).float())

    def keep(stage):
        for key, value in [*net.named_parameters(), *net.named_buffers()]:
            if "num_batches" not in key:
                TENSORS[f"{name}/{stage}/{key}"] = value.detach().float()

    def epoch():
        net.state = None
        for x, y in zip(inputs.split(BATCH), labels.split(BATCH), strict=True):
            yield loss_of(net, x, y)

    keep("start")
    optimizer = torch.optim.SGD(
        [{"params": value, "lr": RATE * (rates or {}).get(key, 1)} for key, value in net.named_parameters()]
    )
    losses = []
    for _ in range(EPOCHS):
        for loss in epoch():
            optimizer.zero_grad()
            loss.backward()
            if clip_norm:
                assert nn.utils.clip_grad_norm_(net.parameters(), clip_norm) > clip_norm
            optimizer.step()
            losses.append(loss.item())
    keep("end")
    net.eval()
    # Carried state makes the batches depend on each other; all of their samples weigh alike there.
    in_turn = sum(loss.item() * len(y) for loss, y in zip(epoch(), labels.split(BATCH), strict=True)) / SAMPLES
    losses.append(in_turn if "carry_state" in layers else loss_of(net, inputs, labels).item())
    for key, value in {"inputs": inputs, "labels": labels, "losses": torch.tensor(losses)}.items():
        TENSORS[f"{name}/{key}"] = value.float().contiguous().clone()
    source = '{ npy { inputs: "inputs.npy" labels: "labels.npy" } }'
    JOBS[name] = [
        f'batch_size: {BATCH} epochs: {EPOCHS} init {{ file: "start.safetensors" }}',
        f"data {{ train {source} test {source} shuffle: false {data} }}",
        f"updater {{ learning_rate: {RATE} sgd {{}} {updater} }}",
        "net {",
        *(f"layer {{ {line.strip()} }}" for line in layers.strip().splitlines()),
        "}",
    ]


def activations(net, x, y):
    x = net.a(x)
    x = torch.cat([F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x) * 1.7 * torch.tanh(0.6 * x)], -1)
    return F.nll_loss(F.log_softmax(net.b(F.leaky_relu(x[:, 1:-2], 0.2)), -1), y)


case(
    "activations",
    """name: "a" dense { units: 7 }
       name: "exact" gelu {}
       name: "near" gelu { tanh: true } input: "a"
       name: "silu" silu {} input: "a"
       name: "tanh" tanh { output_scale: 1.7 input_scale: 0.6 } input: "a"
       name: "product" multiply {} input: ["silu", "tanh"]
       concat {} input: ["exact", "near", "product"]
       slice { begin: 1 end: -2 }
       leaky_relu { slope: 0.2 }
       name: "b" dense { units: 3 } weight { lr_mult: 0.5 } bias { lr_mult: 2 }
       log_softmax {}
       nll_loss {}""",
    {"a": nn.Linear(5, 7), "b": nn.Linear(18, 3)},
    activations,
    normal(5),
    ids(3),
    rates={"b.weight": 0.5, "b.bias": 2},
)


def two_losses(net, x, y):
    hidden = F.softmax(net.a(x), -1)
    return 0.5 * F.mse_loss(net.b(hidden), x) + 2 * F.binary_cross_entropy_with_logits(net.c(hidden), y)


case(
    "two_losses",
    """name: "a" dense { units: 6 }
       name: "hidden" softmax {}
       name: "b" dense { units: 5 }
       mse_loss { label: "data" loss_weight: 0.5 }
       name: "c" dense { units: 3 } input: "hidden"
       binary_loss { loss_weight: 2 }""",
    {"a": nn.Linear(5, 6), "b": nn.Linear(6, 5), "c": nn.Linear(6, 3)},
    two_losses,
    normal(5),
    ids(5, 3) / 4,
)


def convolutions(net, x, y):
    x = F.local_response_norm(net.b(torch.tanh(net.a(x))), 4, alpha=2)
    return entropy(net.c(x.flatten(1)), y, weight=torch.tensor([1, 0.5, 3]), label_smoothing=0.2)


case(
    "convolutions",
    """name: "a" conv { channels: 6 kernel: [3, 2] dilation: [1, 2] pad: 1 groups: 2 }
       tanh {}
       name: "b" conv { channels: 6 kernel: 3 stride: 2 groups: 6 }
       lrn { size: 4 alpha: 2 }
       flatten {}
       name: "c" dense { units: 3 }
       softmax_loss { class_weights: [1, 0.5, 3] label_smoothing: 0.2 }""",
    {
        "a": nn.Conv2d(2, 6, (3, 2), dilation=(1, 2), padding=1, groups=2),
        "b": nn.Conv2d(6, 6, 3, 2, groups=6),
        "c": nn.Linear(24, 3),
    },
    convolutions,
    normal(2, 5, 6),
    ids(3),
)


def batch_norm(net, x, y):
    x = net.a(x)
    x = net.ice.eval()(torch.tanh(net.norm(x) + x))
    return entropy(net.b(net.flat(x.flatten(1))), y)


case(
    "batch_norm",
    """name: "a" conv { channels: 3 kernel: 2 }
       name: "norm" batch_norm { momentum: 0.3 }
       add {} input: ["norm", "a"]
       tanh {}
       name: "ice" batch_norm { epsilon: 0.5 } frozen: true
       flatten {}
       name: "flat" batch_norm { epsilon: 0.1 }
       name: "b" dense { units: 3 }
       softmax_loss {}""",
    {
        "a": nn.Conv2d(2, 3, 2),
        "norm": nn.BatchNorm2d(3, momentum=0.3),
        "ice": nn.BatchNorm2d(3, eps=0.5).requires_grad_(False),
        "flat": nn.BatchNorm1d(18, eps=0.1),
        "b": nn.Linear(18, 3),
    },
    batch_norm,
    (normal(2, 3, 4) + 3).float().double(),
    ids(3),
)


def padded_ids(limit, steps):
    """Ids above zero, then zeros."""
    return (ids(limit - 1, steps) + 1) * (torch.arange(steps) <= ids(steps, 1))


def encoder(net, x, y):
    real = x != 0
    x = net.norm(net.table(x) + net.position.weight[:5])
    x = net.attention(x, x, x, key_padding_mask=~real)[0]
    return entropy(net.out((x * real[..., None]).sum(1) / real.sum(1, keepdim=True)), y)


case(
    "padded_attention",
    """name: "table" embedding { vocabulary: 40 units: 6 }
       name: "position" position_embedding { length: 7 }
       name: "norm" layer_norm {}
       name: "attention" attention { heads: 3 }
       mean_step {}
       name: "out" dense { units: 3 }
       softmax_loss {}""",
    {
        "table": nn.Embedding(40, 6),
        "position": nn.Embedding(7, 6),
        "norm": nn.LayerNorm(6),
        "attention": nn.MultiheadAttention(6, 3, batch_first=True),
        "out": nn.Linear(6, 3),
    },
    encoder,
    padded_ids(40, 5),
    ids(3),
    data="padding: 0",
    updater="clip_norm: 0.2",
    clip_norm=0.2,
)


def rotated(x):
    half = x.size(-1) // 2
    turns = torch.polar(torch.ones(1), torch.outer(torch.arange(x.size(-2)), 100 ** -(torch.arange(half) / half)))
    turned = torch.complex(x[..., :half], x[..., half:]) * turns
    return torch.cat([turned.real, turned.imag], -1)


def decoder(net, x, y):
    x = net.table(x)
    own = net.attention
    q, k, v = (
        F.linear(net.norm(x), weight).unflatten(-1, (-1, 4)).transpose(1, 2)
        for weight in (own.q_proj_weight, own.k_proj_weight, own.v_proj_weight)
    )
    mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
    return entropy(F.linear(x + own.out_proj(mixed.transpose(1, 2).flatten(2)), net.table.weight), y)


grouped = nn.ModuleDict({"out_proj": nn.Linear(16, 16, bias=False)})
for key, rows in {"q": 16, "k": 8, "v": 8}.items():
    grouped.register_parameter(f"{key}_proj_weight", nn.Parameter(torch.zeros(rows, 16)))
# Long enough for several blocks of queries and of keys.
case(
    "long_grouped_attention",
    """name: "table" embedding { units: 16 } weight { share: "tied" }
       name: "norm" rms_norm { epsilon: 0.1 }
       name: "attention" attention { heads: 4 key_value_heads: 2 causal: true rotary: true rotary_base: 100 use_bias: false }
       add {} input: ["table", "attention"]
       dense { units: 5 use_bias: false } weight { share: "tied" }
       softmax_loss {}""",
    {"table": nn.Embedding(5, 16), "norm": nn.RMSNorm(16, eps=0.1), "attention": grouped},
    decoder,
    ids(5, 139),
    ids(6, 139) - 1,
    updater="clip_norm: 0.3",
    clip_norm=0.3,
)


def without_padding(layer, x, lengths):
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(layer(packed)[0], batch_first=True)[0]


def recurrent(net, x, y):
    lengths = (x != 0).sum(1)
    x = without_padding(net.gru, without_padding(net.lstm, F.one_hot(x, 4).double(), lengths), lengths)
    return entropy(net.out(x[torch.arange(len(x)), lengths - 1] + x.sum(1) / lengths[:, None]), y)


case(
    "padded_recurrent",
    """one_hot {}
       name: "lstm" lstm { units: 3 layers: 2 bidirectional: true }
       name: "gru" gru { units: 5 layers: 2 bidirectional: true }
       name: "last" last_step {}
       name: "mean" mean_step {} input: "gru"
       add {} input: ["last", "mean"]
       name: "out" dense { units: 3 }
       softmax_loss {}""",
    {
        "lstm": nn.LSTM(4, 3, 2, bidirectional=True),
        "gru": nn.GRU(6, 5, 2, bidirectional=True),
        "out": nn.Linear(10, 3),
    },
    recurrent,
    padded_ids(4, 6),
    ids(3),
    data="padding: 0",
    noise=0.6,  # or the first layer's updates would be lost in fp32's rounding of its weights
)


def carrying(net, x, y):
    rows = len(x)
    lstm, gru = net.state or (None, None)
    x, lstm = net.lstm(net.ice(x), lstm and tuple(part[:, :rows].detach() for part in lstm))
    x, gru = net.gru(x, None if gru is None else gru[:, :rows].detach())
    net.state = lstm, gru
    return entropy(x, y)


case(
    "carried_state",
    """name: "ice" dense { units: 4 } frozen: true
       name: "lstm" lstm { units: 18 carry_state: true }
       name: "gru" gru { units: 3 layers: 2 carry_state: true use_bias: false }
       softmax_loss {}""",
    {
        "ice": nn.Linear(2, 4).requires_grad_(False),
        "lstm": nn.LSTM(4, 18, batch_first=True),
        "gru": nn.GRU(18, 3, 2, bias=False, batch_first=True),
    },
    carrying,
    normal(4, 2),
    ids(3, 4),
)


def peepholes(net, x, y):
    """Graves's equations, which PyTorch has no layer for."""
    own = net.lstm
    hidden = cell = torch.zeros(len(x), 3)
    outputs = []
    for step in x.unbind(1):
        gates = F.linear(step, own.weight_ih_l0, own.bias_ih_l0) + F.linear(hidden, own.weight_hh_l0, own.bias_hh_l0)
        enter, forget, new, leave = gates.chunk(4, -1)
        peep = own.weight_peephole_l0
        cell = (forget + peep[1] * cell).sigmoid() * cell + (enter + peep[0] * cell).sigmoid() * new.tanh()
        hidden = (leave + peep[2] * cell).sigmoid() * cell.tanh()
        outputs.append(hidden)
    return entropy(torch.stack(outputs, 1), y)


peeping = nn.LSTM(2, 3)
peeping.register_parameter("weight_peephole_l0", nn.Parameter(torch.randn(3, 3)))
case(
    "peepholes",
    """name: "lstm" lstm { units: 3 peepholes: true }
       softmax_loss {}""",
    {"lstm": peeping},
    peepholes,
    normal(5, 2),
    ids(3, 5),
)

(HERE / "layers.json").write_text(json.dumps(JOBS, indent=1) + "\n")
save_file(TENSORS, HERE / "layers.safetensors")
