"""torch.optim in float64, with the gradient written in place instead of by autograd."""


def curve(optimizer, curvature, steps, x0=1.0):
    """Loss ratios from `x0`."""
    import torch

    curvature = torch.tensor(curvature)
    x, losses = torch.ones_like(curvature), torch.empty(steps + 1, dtype=torch.float64)
    ours_alone = ("schedule", "ema", "preconditioner", "clip_norm")
    arguments = {key: value for key, value in optimizer.arguments.items() if key not in ours_alone}
    # RMSprop has no fused form.
    form = {"foreach": False} if optimizer.name == "RMSprop" else {"fused": True}
    stepper = getattr(torch.optim, optimizer.name)([x], **arguments, **form)

    # The first step allocates the state, so take one and then undo it.
    x.grad = torch.zeros_like(x)
    stepper.step()
    for value in stepper.state[x].values():
        value.zero_()
    x.copy_(torch.tensor(x0, dtype=torch.float64))

    factors = optimizer.schedule and optimizer.rate_schedule.factors(0, steps).tolist()

    def run():
        for t in range(steps + 1):
            if t and factors:
                stepper.param_groups[0]["lr"] = optimizer.lr * factors[t - 1]
            if t:
                stepper.step()
            torch.dot(torch.mul(curvature, x, out=x.grad), x, out=losses[t])
        return (losses / losses[0]).numpy()

    return run
