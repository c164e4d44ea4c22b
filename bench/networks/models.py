"""The networks. Each makes its initial weights, and maps weights and inputs to logits."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Weights = dict[str, Any]
Activation = Callable[[Array], Array]


class Network(Protocol):
    def initial_weights(self, rng: np.random.Generator) -> Weights: ...

    def logits(self, weights: Weights, inputs: Array) -> Array: ...


@dataclass(frozen=True)
class Perceptron:
    """Dense layers. With no hidden layer, it is logistic regression.

    Attributes:
        widths: The features, the units of each hidden layer, and the classes.
        activation: Follows each hidden layer.
        scale: The size of the initial weights, over torch's default.
        batch_norm: Puts BatchNorm, always in training mode, before each activation.
    """

    widths: tuple[int, ...]
    activation: Activation = jax.nn.relu
    scale: float = 1.0
    batch_norm: bool = False

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        layers = [_new_dense(rng, *shape, self.scale) for shape in pairwise(self.widths)]
        norms = [_new_norm(width) for width in self.widths[1:-1]] if self.batch_norm else []
        return {"layers": layers, "norms": norms}

    def logits(self, weights: Weights, inputs: Array) -> Array:
        x = inputs
        for depth, layer in enumerate(weights["layers"][:-1]):
            x = _dense(layer, x)
            if self.batch_norm:
                x = _norm(weights["norms"][depth], x, axis=0)
            x = self.activation(x)
        return _dense(weights["layers"][-1], x)


@dataclass(frozen=True)
class Transformer:
    """A causal transformer with learned positions, and LayerNorm before each part.

    Attributes:
        vocabulary: The number of different tokens.
        context: The tokens in one example.
        width: The size of the residual stream.
        heads: The attention heads of a block.
        blocks: The number of blocks.
        activation: That of each block's perceptron, which is twice as wide as the stream.
        scale: The size of the initial dense weights, over torch's default.
        embedding_scale: The standard deviation of the initial embeddings.
    """

    vocabulary: int
    context: int
    width: int
    heads: int
    blocks: int
    activation: Activation
    scale: float
    embedding_scale: float

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return {
            "tokens": rng.normal(0, self.embedding_scale, (self.vocabulary, self.width)),
            "positions": rng.normal(0, self.embedding_scale, (self.context, self.width)),
            "blocks": [self._new_block(rng) for _ in range(self.blocks)],
            "norm": _new_norm(self.width),
            "output": _new_dense(rng, self.width, self.vocabulary, self.scale),
        }

    def logits(self, weights: Weights, inputs: Array) -> Array:
        x = weights["tokens"][inputs] + weights["positions"]
        # With one row a token, XLA's matrix products are much faster.
        x = x.reshape(-1, self.width)
        for block in weights["blocks"]:
            x = x + self._attention(block, _norm(block["attention_norm"], x, axis=1))
            hidden = _dense(block["up"], _norm(block["perceptron_norm"], x, axis=1))
            x = x + _dense(block["down"], self.activation(hidden))
        logits = _dense(weights["output"], _norm(weights["norm"], x, axis=1))
        return logits.reshape(-1, self.context, self.vocabulary)

    def _new_block(self, rng: np.random.Generator) -> Weights:
        width = self.width
        return {
            "attention_norm": _new_norm(width),
            "projections": _new_dense(rng, width, 3 * width, self.scale),
            "merge": _new_dense(rng, width, width, self.scale),
            "perceptron_norm": _new_norm(width),
            "up": _new_dense(rng, width, 2 * width, self.scale),
            "down": _new_dense(rng, 2 * width, width, self.scale),
        }

    def _attention(self, block: Weights, x: Array) -> Array:
        size = self.width // self.heads
        projected = _dense(block["projections"], x).reshape(-1, self.context, 3, self.heads, size)
        queries, keys, values = projected.transpose(2, 0, 3, 1, 4)
        scores = queries @ keys.mT / size**0.5
        causal = np.tri(self.context, dtype=bool)
        mixed = jax.nn.softmax(jnp.where(causal, scores, -jnp.inf)) @ values
        return _dense(block["merge"], mixed.transpose(0, 2, 1, 3).reshape(x.shape))


def _new_dense(rng: np.random.Generator, inputs: int, outputs: int, scale: float) -> Weights:
    bound = scale / np.sqrt(inputs)
    return {
        "matrix": rng.uniform(-bound, bound, (inputs, outputs)),
        "bias": rng.uniform(-bound, bound, outputs),
    }


def _new_norm(width: int) -> Weights:
    return {"gain": np.ones(width), "bias": np.zeros(width)}


def _dense(layer: Weights, x: Array) -> Array:
    return jnp.dot(x, layer["matrix"]) + jnp.asarray(layer["bias"])


def _norm(layer: Weights, x: Array, axis: int) -> Array:
    centred = x - x.mean(axis, keepdims=True)
    variance = (centred**2).mean(axis, keepdims=True)
    return jnp.asarray(centred * jax.lax.rsqrt(variance + 1e-5) * layer["gain"] + layer["bias"])
