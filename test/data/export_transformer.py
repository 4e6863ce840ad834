"""export_transformer.py DIRECTORY: writes a small JAX transformer as VHLO, and its inputs and results for two calls."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

TOKEN_COUNT, WIDTH, LAYER_COUNT, GATE_WIDTH = 64, 128, 2, 4


@jax.jit
def normalize_rows(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


def apply_block(x, weights):
    scores = jax.nn.softmax((normalize_rows(x) @ weights[0]) @ x.T / WIDTH)
    return x + jnp.tanh(scores @ x @ weights[1]), None


@jax.jit
def run_model(x, layer_weights, gate_weights):
    hidden, _ = jax.lax.scan(apply_block, x, layer_weights)
    gate = jnp.tanh(x[:GATE_WIDTH, :GATE_WIDTH] @ gate_weights).sum()  # Too small to be worth a transfer.
    return jax.lax.cond(gate > 0, lambda: hidden @ x.T @ x / WIDTH, lambda: normalize_rows(hidden))


def main(directory):
    rng = np.random.default_rng(0)
    shapes = (TOKEN_COUNT, WIDTH), (LAYER_COUNT, 2, WIDTH, WIDTH), (GATE_WIDTH, GATE_WIDTH)
    x, layer_weights, gate_weights = (np.float32(rng.normal(0, 0.3, shape)) for shape in shapes)
    exported = jax.export.export(run_model)(x, layer_weights, gate_weights)
    (directory / "transformer.mlirbc").write_bytes(exported.mlir_module_serialized)
    for index, sign in enumerate((1, -1)):
        inputs = x, layer_weights, sign * gate_weights
        np.savez(directory / f"call_{index}.npz", *inputs, run_model(*inputs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
