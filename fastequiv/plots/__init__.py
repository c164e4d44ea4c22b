"""Plots. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from fastequiv.plots.curves import loss_against_steps, loss_against_time

__all__ = ["loss_against_steps", "loss_against_time"]
