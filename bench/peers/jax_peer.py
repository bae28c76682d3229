"""Prints JAX's median milliseconds for a jitted training step of one of ../jobs."""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

Layer = tuple[jax.Array, jax.Array]
Model = tuple[list[Layer], Callable[[list[Layer], jax.Array], jax.Array]]
# A weight and its updater's two running means.
State = tuple[jax.Array, jax.Array, jax.Array]

rng = np.random.default_rng(0)


def layer(*shape: int) -> Layer:
    return jnp.asarray(rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1])), jnp.float32), jnp.zeros(shape[-1])


def dense(x: jax.Array, weights: Layer) -> jax.Array:
    return x @ weights[0] + weights[1]


def mlp(widths: list[int], activation: Callable[[jax.Array], jax.Array]) -> Model:
    def apply(layers: list[Layer], x: jax.Array) -> jax.Array:
        for weights in layers[:-1]:
            x = activation(dense(x, weights))
        return dense(x, layers[-1])

    return [layer(a, b) for a, b in itertools.pairwise(widths)], apply


def lenet() -> Model:
    def apply(layers: list[Layer], x: jax.Array) -> jax.Array:
        for kernel, bias in layers[:2]:
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            n, side, _, channels = x.shape
            x = jax.nn.relu(x + bias).reshape(n, side // 2, 2, side // 2, 2, channels).max((2, 4))
        return dense(jax.nn.relu(dense(x.reshape(len(x), -1), layers[2])), layers[3])

    return [layer(5, 5, 1, 32), layer(5, 5, 32, 64), layer(3136, 512), layer(512, 10)], apply


def gpt() -> Model:
    def norm(x: jax.Array, weights: Layer) -> jax.Array:
        return jax.nn.standardize(x, epsilon=1e-5) * weights[0] + weights[1]

    def apply(layers: list[Layer], tokens: jax.Array) -> jax.Array:
        (table, positions), *blocks, last = layers
        x = table[tokens] + positions
        for first, enter, leave, second, up, down in itertools.batched(blocks, 6):
            q, k, v = jnp.unstack(dense(norm(x, first), enter).reshape(*tokens.shape, 3, 4, 64), axis=2)
            x += dense(jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape), leave)
            x += dense(jax.nn.gelu(dense(norm(x, second), up)), down)
        return norm(x, last) @ table.T

    def scale() -> Layer:
        return jnp.ones(256), jnp.zeros(256)

    layers = [(layer(256, 256)[0], jnp.zeros((128, 256)))]
    for _ in range(4):
        layers += [scale(), layer(256, 768), layer(256, 256), scale(), layer(256, 1024), layer(1024, 256)]
    return [*layers, scale()], apply


def momentum(state: State, gradient: jax.Array) -> State:
    weight, velocity, unused = state
    velocity = 0.9 * velocity + gradient
    return weight - 0.01 * velocity, velocity, unused


def adamw(state: State, gradient: jax.Array) -> State:
    weight, mean, square = state
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient * gradient
    return weight - 1e-4 * (mean / (jnp.sqrt(square) + 1e-8) + 0.01 * weight), mean, square


WORKLOADS = {
    "mlp": (lambda: mlp([784, 1568, 10], jax.nn.sigmoid), (64, 784), momentum),
    "lenet": (lenet, (128, 28, 28, 1), momentum),
    "gpt": (gpt, (16, 128), adamw),
    "wide": (lambda: mlp([784, 4096, 4096, 10], jax.nn.relu), (128, 784), adamw),
}


def main(name: str) -> None:
    build, shape, update = WORKLOADS[name]
    layers, apply = build()
    leaves, tree = jax.tree.flatten(layers)

    def loss(weights: list[jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
        logs = jax.nn.log_softmax(apply(tree.unflatten(weights), x))
        return -jnp.take_along_axis(logs, y[..., None], -1).mean()

    def step(states: list[State], x: jax.Array, y: jax.Array) -> list[State]:
        gradients = jax.grad(loss)([state[0] for state in states], x, y)
        return [update(state, gradient) for state, gradient in zip(states, gradients, strict=True)]

    jitted = jax.jit(step, donate_argnums=0)
    states = [(leaf, jnp.zeros_like(leaf), jnp.zeros_like(leaf)) for leaf in leaves]

    def draw() -> tuple[jax.Array, jax.Array]:
        if name == "gpt":
            return jnp.asarray(rng.integers(256, size=shape)), jnp.asarray(rng.integers(256, size=shape))
        return jnp.asarray(rng.normal(size=shape), jnp.float32), jnp.asarray(rng.integers(10, size=shape[0]))

    batches = [draw() for _ in range(64)]
    times: list[float] = []
    while len(times) < 9 or sum(times[4:]) < 3:
        start = time.perf_counter()
        states = jax.block_until_ready(jitted(states, *batches[len(times) % len(batches)]))
        times.append(time.perf_counter() - start)
    print(json.dumps({"step_ms": statistics.median(times[4:]) * 1e3}))


if __name__ == "__main__":
    main(sys.argv[1])
