"""Polynomials on a grid of Chebyshev points, with an order for each axis."""

from functools import cache

import numpy as np

from fastequiv.checks import Floats


def chebyshev(positions: Floats, order: int) -> Floats:
    """A row for each degree below `order`."""
    rows, twice = np.ones((order, len(positions))), 2 * positions
    rows[1:2] = positions
    for degree in range(2, order):
        np.multiply(twice, rows[degree - 1], out=rows[degree])
        rows[degree] -= rows[degree - 2]
    return rows


class Grid:
    """Its points include the ends, so that no kink can hide outside them."""

    def __init__(self, orders: tuple[int, ...]) -> None:
        self.orders, self.size = orders, int(np.prod(orders))
        lines = [-np.cos(np.linspace(0, np.pi, order)) for order in orders]
        self.positions = np.reshape(np.meshgrid(*lines, indexing="ij"), (len(orders), self.size))
        inverses = [np.linalg.inv(chebyshev(line, len(line))) for line in lines]
        self.to_coefficients = np.ones((1, 1))  # from a row of values
        for inverse in inverses:
            self.to_coefficients = np.kron(self.to_coefficients, inverse).astype(np.float64)
        degrees = np.indices(orders).reshape(len(orders), self.size)
        below_the_top = np.array(orders)[:, None] - 1 - degrees
        varies = np.array(orders)[:, None] > 1
        self._top_degrees = np.array([(below_the_top == k) & varies for k in range(3)], np.float64)

    def errors(self, values: Floats) -> Floats:
        """How far the polynomial through each row of values may be off, along each axis.

        That is the last coefficient, and what the two before it would lead one to expect for it;
        and several times that if they do not decay, since the rest then add up.
        """
        sizes = np.abs(values.reshape(-1, self.size) @ self.to_coefficients)
        last, second, third = sizes @ self._top_degrees.mT
        decay = second / np.maximum(third, second + 1e-300)
        errors: Floats = (last + second * decay) * (1.5 + 3 * decay**2)
        return errors.reshape(*values.shape[:-1], len(self.orders))

    def spreads(self, values: Floats) -> Floats:
        """The most by which each row of values differs along each axis."""
        grids = values.reshape(-1, *self.orders)
        along = [np.ptp(grids, axis + 1).reshape(len(grids), -1) for axis in range(grids.ndim - 1)]
        return np.array([one.max(axis=1) for one in along]).T.reshape(*values.shape[:-1], -1)


grid_of = cache(Grid)
