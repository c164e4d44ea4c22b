"""optax in float64, with the whole run inside one compiled `lax.scan`."""

from functools import cache

import numpy as np

_SCHEDULED_STEPS = 10**4  # the most that a peer takes


@cache
def _libraries():
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy, optax


def _transformation(optimizer, **changes):
    optax, given = _libraries()[2], optimizer.arguments | changes
    lr, eps = given["lr"], given.get("eps")
    if schedule := optimizer.rate_schedule:
        rates = _libraries()[1].array(lr * schedule.factors(0, _SCHEDULED_STEPS))
        lr = rates.__getitem__
    match optimizer.name:
        case "SGD":
            momentum = changes.get("momentum", optimizer.momentum or None)
            return optax.sgd(lr, momentum, optimizer.nesterov)
        case "Adam":
            return optax.adam(lr, *given["betas"], eps)
        case "AdamW":
            return optax.adamw(lr, *given["betas"], eps, weight_decay=given["weight_decay"])
        case "RMSprop":
            return optax.rmsprop(lr, given["alpha"], eps, eps_in_sqrt=False)
        case "Adagrad":  # its eps is under the root, so the two agree at eps = 0 only
            return optax.adagrad(lr, given["initial_accumulator_value"], eps)
        case "Lion":
            return optax.lion(lr, given["beta1"], given["beta2"], weight_decay=0.0)


def _step(transformation, x, state, gradient):
    updates, state = transformation.update(gradient, state, x)
    return x + updates, state


def _ready(function, *arguments):
    """Compiles ahead, or finds in JAX's cache, and puts the arguments on the device."""
    jax = _libraries()[0]
    arguments = jax.block_until_ready(jax.device_put(arguments))
    compiled = function.lower(*arguments).compile()
    return lambda: np.asarray(compiled(*arguments)[0])


@cache
def _curve(optimizer, steps):
    jax, jnp, _ = _libraries()
    transformation = _transformation(optimizer)

    def run(curvature, x, state):
        def step(carry, _):
            x, state, average = carry
            x, state = _step(transformation, x, state, curvature * x)
            average = x + optimizer.ema * (average - x) if optimizer.ema else None
            measured = average if optimizer.ema else x
            return (x, state, average), jnp.vdot(curvature * measured, measured)

        start = x, state, x if optimizer.ema else None
        initial = jnp.vdot(curvature * x, x)
        # Unrolling helps a little on a tiny problem, and hurts on a large one.
        carry, losses = jax.lax.scan(step, start, length=steps, unroll=1 + (len(x) <= 8))
        return jnp.append(1.0, losses / initial), carry

    # Donated buffers are updated in place, so no allocation is timed.
    return jax.jit(run, donate_argnums=(1, 2))


def curve(optimizer, curvature, steps, x0=1.0):
    """Loss ratios from `x0`."""
    x = _libraries()[1].array(np.full(len(curvature), x0))
    return _ready(_curve(optimizer, steps), curvature, x, _transformation(optimizer).init(x))


@cache
def _endpoints(optimizer, q, steps):
    jax, jnp, _ = _libraries()

    def run(curvature, x0, changes):
        transformation = _transformation(optimizer, **changes)
        level = q * jnp.sum(curvature * x0 * x0)

        def step(carry, t):
            x, state, first, last_above = carry
            x, state = _step(transformation, x, state, curvature * x)
            below = jnp.sum(curvature * x * x) <= level
            first = jnp.where(below & (first < 0), t, first)
            return (x, state, first, jnp.where(below, last_above, t)), None

        start = x0, transformation.init(x0), -1, 0
        (_, _, first, last_above), _ = jax.lax.scan(step, start, jnp.arange(1, steps + 1), unroll=2)
        return (jnp.stack([first, jnp.where(last_above < steps, last_above + 1, -1)]),)

    return jax.jit(jax.vmap(run, in_axes=-1, out_axes=-1))


def endpoints(optimizer, curvature, x0, q, steps, **changes):
    """Rows of `first` and `sustained` under `vmap`, or -1. Each last axis is the run."""
    return _ready(_endpoints(optimizer, q, steps), curvature, x0, changes)


@cache
def _noisy_curve(optimizer, steps):
    jax, jnp, _ = _libraries()
    transformation = _transformation(optimizer)

    def replica(curvature, x, spread, key):
        def step(carry, key):
            gradient = curvature * carry[0] + spread * jax.random.normal(key, curvature.shape)
            x, state = _step(transformation, *carry, gradient)
            return (x, state), jnp.vdot(curvature * x, x)

        return jax.lax.scan(step, (x, transformation.init(x)), jax.random.split(key, steps))[1]

    def run(curvature, x, spread, keys):
        losses = jax.vmap(replica, (None, None, None, 0))(curvature, x, spread, keys)
        return (losses / jnp.vdot(curvature * x, x),)

    return jax.jit(run)


def noisy_curves(optimizer, curvature, x0, variance, steps, replicas):
    """A row of loss ratios for each replica under `vmap`, from step 1."""
    random = _libraries()[0].random
    keys = random.split(random.key(0), replicas)
    return _ready(_noisy_curve(optimizer, steps), curvature, x0, np.sqrt(variance), keys)


def noisy_curve(*arguments):
    """The mean of `noisy_curves`, from step 0."""
    curves = noisy_curves(*arguments)
    return lambda: np.r_[1, curves().mean(axis=0)]


@cache
def _dense_first(optimizer, q, steps, is_sweep):
    jax, jnp, _ = _libraries()

    def run(hessian, x0, lr):
        transformation = _transformation(optimizer, lr=lr)

        def step(carry, t):
            x, state, first = carry
            gradient = x @ hessian  # serves the loss too
            first = jnp.where((jnp.vdot(gradient, x) <= level) & (first < 0), t, first)
            return (*_step(transformation, x, state, gradient), first), None

        level, start = q * jnp.vdot(x0 @ hessian, x0), (x0, transformation.init(x0), -1)
        unroll = 1 + (len(x0) <= 8)
        return (jax.lax.scan(step, start, jnp.arange(steps + 1), unroll=unroll)[0][2],)

    return jax.jit(jax.vmap(run, in_axes=(None, None, 0)) if is_sweep else run)


def dense_first(optimizer, hessian, x0, q, steps, lr):
    """The first crossing or -1, for one rate, or under `vmap` for an array of them."""
    return _ready(_dense_first(optimizer, q, steps, np.ndim(lr) > 0), hessian, x0, lr)
