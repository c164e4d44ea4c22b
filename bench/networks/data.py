"""Training data in random order: scikit-learn's digits, and seeded synthetic sources."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits


class Data(NamedTuple):
    """Examples along the first axis. For text, each label is the token after its input."""

    inputs: NDArray[Any]
    labels: NDArray[np.int32]


def digits(standardised: bool) -> Data:
    """1,797 images of 64 pixels, which run from 0 to 1 unless they are standardised."""
    pixels, labels = load_digits(return_X_y=True)
    pixels = pixels / 16
    if standardised:
        pixels = (pixels - pixels.mean(axis=0)) / pixels.std()
    order = np.random.default_rng(0).permutation(len(labels))
    return Data(pixels[order].astype(np.float32), labels[order].astype(np.int32))


def linear_teacher(features: int, classes: int, seed: int, examples: int = 8192) -> Data:
    """Features whose variances fall as 1/k, with labels drawn from a logistic model."""
    rng = np.random.default_rng(seed)
    rotation, _ = np.linalg.qr(rng.normal(size=(features, features)))
    inputs = rng.normal(size=(examples, features)) / np.sqrt(np.arange(1, features + 1)) @ rotation
    logits = 2 * inputs @ rng.normal(size=(features, classes))
    return Data(inputs.astype(np.float32), _draw(rng, logits))


def tanh_teacher(features: int, hidden: int, classes: int, seed: int, examples: int = 8192) -> Data:
    """Normal features, with labels drawn from a random network of one hidden layer."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(examples, features))
    first = 2 * rng.normal(size=(features, hidden)) / np.sqrt(features)
    units = np.tanh(inputs @ first + rng.normal(size=hidden))
    logits = 8 * (units - units.mean(axis=0)) @ rng.normal(size=(hidden, classes)) / np.sqrt(hidden)
    return Data(inputs.astype(np.float32), _draw(rng, logits))


def hidden_markov_text(
    vocabulary: int, context: int, states: int, seed: int, examples: int = 16384
) -> Data:
    """Tokens emitted by a hidden Markov chain, so that the whole context bears on the next."""
    rng = np.random.default_rng(seed)
    transitions = 4 * rng.normal(size=(states, states))
    emissions = 4 * rng.normal(size=(states, vocabulary))
    state = rng.integers(states, size=examples, dtype=np.int32)
    tokens = np.empty((examples, context + 1), dtype=np.int32)
    for position in range(context + 1):
        tokens[:, position] = _draw(rng, emissions[state])
        state = _draw(rng, transitions[state])
    return Data(tokens[:, :-1], tokens[:, 1:])


def lagged_text(vocabulary: int, context: int, lags: int, seed: int, examples: int = 16384) -> Data:
    """Tokens that depend on each of the last few, and less on the earlier of them."""
    rng = np.random.default_rng(seed)
    influences = 2.5 * rng.normal(size=(lags, vocabulary, vocabulary))
    tokens = np.empty((examples, context + 1), dtype=np.int32)
    for position in range(context + 1):
        logits = np.zeros((examples, vocabulary))
        for lag in range(1, min(lags, position) + 1):
            logits += influences[lag - 1, tokens[:, position - lag]] / np.sqrt(lag)
        tokens[:, position] = _draw(rng, logits)
    return Data(tokens[:, :-1], tokens[:, 1:])


def _draw(rng: np.random.Generator, logits: NDArray[np.float64]) -> NDArray[np.int32]:
    """One class for each row, with the probabilities of its softmax."""
    noisy = logits + rng.gumbel(size=logits.shape)
    return np.asarray(noisy.argmax(axis=1), dtype=np.int32)
