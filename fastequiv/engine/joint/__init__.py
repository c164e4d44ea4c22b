"""Runs whose coordinates are stepped together, since a dense Hessian, a clipped norm or a rule
couples them. csrc/joint has the kernel."""
