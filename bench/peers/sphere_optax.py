"""The sphere simulator's random-gradient model in optax, recording the same series."""

from functools import cache

import numpy as np

from bench.peers.with_optax import _libraries, _ready, _step, _transformation


@cache
def _run(optimizer, dimension, records, every):
    jax, jnp, optax = _libraries()
    transformation = _transformation(optimizer)
    if optimizer.name == "SGD":
        decay = optax.add_decayed_weights(optimizer.weight_decay)
        transformation = optax.chain(decay, transformation)
    buffer = "trace" if optimizer.name == "SGD" else "mu"

    def step(carry, noise):
        w, state, sums = carry
        squared = jnp.sum(w * w)
        g = (noise - jnp.sum(noise * w) / squared * w) / jnp.sqrt(squared * (dimension - 1))
        inner = jnp.sum(g * optax.tree_utils.tree_get(state, buffer))
        after, state = _step(transformation, w, state, g)
        along, moved = jnp.sum((after - w) * w), jnp.sum((after - w) ** 2)
        angle = jnp.arctan2(jnp.sqrt(moved * squared - along**2), squared + along)
        seen = jnp.stack([squared, angle**2, jnp.sum(g * g) * squared, inner * squared])
        return (after, state, sums + seen), None

    def record(carry, key):
        # Drawing a record's noise at once, and unrolling, make this about three times as fast.
        noise = jax.random.normal(key, (every, dimension))
        unroll = 4 if dimension < 1000 else 2
        (*carry, sums), _ = jax.lax.scan(step, (*carry, jnp.zeros(4)), noise, unroll=unroll)
        return carry, sums / every

    def run(w, keys):
        means = jax.lax.scan(record, [w, transformation.init(w)], keys)[1]
        return jnp.sqrt(means[records // 2 :, :2].mean(axis=0)), means

    return jax.jit(run)


def norm_and_angle(optimizer, dimension, steps, every, norm):
    """Their root mean squares over the later half of the run."""
    random = _libraries()[0].random
    keys = random.split(random.key(0), steps // every)
    w = np.full(dimension, norm / np.sqrt(dimension))
    return _ready(_run(optimizer, dimension, steps // every, every), w, keys)
