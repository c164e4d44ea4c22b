"""A few gradient sizes that stand in for many, when a clock varies smoothly with the size."""

import numpy as np

from fastequiv.checks import Floats

_DEGREE = 18  # no singularity lies at Re G > 0, so this gives 14 digits over an octave


class GradientGrid:
    """Chebyshev nodes in each octave of the sorted `sizes`, or the sizes themselves if fewer."""

    def __init__(self, sizes: Floats, smooth: bool) -> None:
        self.count = len(sizes)
        self._octaves: list[tuple[slice, slice, Floats | None]] = []
        if not smooth or len(sizes) <= 4 * _DEGREE:
            self.nodes, self._places = np.unique(sizes, return_inverse=True)
            return
        from numpy.polynomial import chebyshev

        points = chebyshev.chebpts1(_DEGREE + 1)
        self._to_coefficients = np.linalg.inv(chebyshev.chebvander(points, _DEGREE))
        starts = np.flatnonzero(np.diff(np.frexp(sizes)[1], prepend=-9999))
        nodes, used = [], 0
        for begin, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
            own, positions = sizes[begin:end], None
            if len(own) > len(points):
                middle = 0.75 * 2.0 ** int(np.frexp(own[0])[1])
                own, positions = middle * (1 + points / 3), (own / middle - 1) * 3
            nodes.append(own)
            self._octaves.append((slice(begin, end), slice(used, used + len(own)), positions))
            used += len(own)
        self.nodes = np.concatenate(nodes)

    def spread(self, at_nodes: Floats) -> Floats:
        """From values at `nodes` to values at every size."""
        if not self._octaves:
            return at_nodes[self._places]
        values = np.empty(self.count)
        for sizes, nodes, positions in self._octaves:
            if positions is None:
                values[sizes] = at_nodes[nodes]
            else:
                coefficients = (self._to_coefficients * at_nodes[nodes]).sum(axis=1)
                _clenshaw(coefficients, positions, values[sizes])
        return values


def _clenshaw(coefficients: Floats, positions: Floats, out: Floats) -> None:
    """NumPy's own, in pieces that stay in the cache."""
    from numpy.polynomial.chebyshev import chebval

    for at in range(0, len(out), 8192):
        out[at : at + 8192] = chebval(positions[at : at + 8192], coefficients)
