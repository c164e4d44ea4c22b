"""Trains one network in float32, with the conventions of torch.optim."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from bench.networks.data import Data
from bench.networks.logs import Floats, Record, Settings
from bench.networks.models import Network
from fastequiv.schedules import as_schedule

State = tuple[Array, optax.OptState]


class Trainer:
    """Runs that all start from the same weights, and are evaluated on the first examples."""

    def __init__(self, network: Network, data: Data, evaluated: int) -> None:
        self.network = network
        self.inputs, self.labels = jnp.asarray(data.inputs), jnp.asarray(data.labels)
        self.evaluated = evaluated
        weights = network.initial_weights(np.random.default_rng(0))
        self.start, self.unflatten = ravel_pytree(jax.tree.map(jnp.float32, weights))

    def draw_batches(self, run: Settings, seed: int) -> Array:
        """The examples of each step, drawn with replacement."""
        shape = (run.steps + 1, run.batch_size)
        return jnp.asarray(np.random.default_rng(seed).integers(len(self.labels), size=shape))

    def train(self, run: Settings, batches: Array) -> Record:
        steps = np.arange(run.steps + 1)
        evaluating = (steps <= 20) | (steps % 10 == 0)
        schedule = run.optimizer().schedule
        factors = as_schedule([1.0] if schedule is None else schedule).factors(0, len(steps))
        grad_norms, batch_losses, eval_losses = self._scan(
            run.family, run.momentum, run.weight_decay, run.lr * factors, batches, evaluating
        )
        return Record(
            grad_norm=float(grad_norms[0]),
            batch_losses=_nan_from_overflow(batch_losses),
            eval_steps=steps[evaluating],
            eval_losses=_nan_from_overflow(eval_losses)[evaluating],
        )

    def _loss(self, weights: Array, examples: Array | slice) -> Array:
        logits = self.network.logits(self.unflatten(weights), self.inputs[examples])
        chosen = jax.nn.one_hot(self.labels[examples], logits.shape[-1])
        return -(chosen * jax.nn.log_softmax(logits)).sum(axis=-1).mean()

    @partial(jax.jit, static_argnames=("self", "family"))
    def _scan(
        self,
        family: str,
        momentum: float,
        weight_decay: float,
        rates: Array,
        batches: Array,
        evaluating: Array,
    ) -> tuple[Array, Array, Array]:
        decay = optax.add_decayed_weights(weight_decay)
        if family == "adamw":
            rule = optax.chain(optax.scale_by_adam(b1=momentum), decay)
        else:
            rule = optax.chain(decay, optax.trace(momentum))
        evaluate = partial(self._loss, examples=slice(self.evaluated))

        def step(
            state: State, row: tuple[Array, Array, Array]
        ) -> tuple[State, tuple[Array, Array, Array]]:
            weights, buffers = state
            rate, batch, due = row
            eval_loss = jax.lax.cond(due, evaluate, lambda _: jnp.float32(0), weights)
            batch_loss, gradient = jax.value_and_grad(self._loss)(weights, batch)
            direction, buffers = rule.update(gradient, buffers, weights)
            measured = (jnp.linalg.norm(gradient), batch_loss, eval_loss)
            return (weights - rate * direction, buffers), measured

        start = (self.start, rule.init(self.start))
        return jax.lax.scan(step, start, (rates, batches, evaluating))[1]


def _nan_from_overflow(losses: Array) -> Floats:
    values = np.asarray(losses, dtype=np.float64)
    return np.where(np.logical_and.accumulate(np.isfinite(values)), values, np.nan)
