"""A problem in coordinates that are not its eigenvectors."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from fastequiv import progress
from fastequiv.checks import Floats, InputError

MAX_DENSE = 4096  # coordinates that all mix
_LEAST_BLOCK = 32  # smaller blocks take as much memory
_SLOW_WORK = 2000**3

# A sweep turns many problems by one rotation, which takes most of the time to make them.
_in_use: WeakValueDictionary[tuple[int, int, int], Floats] = WeakValueDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Dense:
    """The loss `½ (x − optimum)ᵀ·hessian·(x − optimum)` in the user's own coordinates.

    Attributes:
        x0: The start.
        optimum: Where the loss is zero.
        start: `x0 − optimum`.
        hessian_blocks: The blocks on the Hessian's diagonal, the last one padded with zeros.
        vector_blocks: Each block's eigenvectors, as columns.
        rotation: The seed and the block size, if it came from `Quadratic.rotated`.
    """

    x0: Floats
    optimum: Floats
    start: Floats
    hessian_blocks: Floats
    vector_blocks: Floats
    rotation: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for array in (self.x0, self.optimum, self.start, self.hessian_blocks, self.vector_blocks):
            array.flags.writeable = False

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.x0)

    @property
    def block(self) -> int:
        """The number of coordinates that mix with each other."""
        return int(self.hessian_blocks.shape[1])

    @property
    def hessian(self) -> Floats:
        """The whole matrix, for up to 4,096 coordinates."""
        check_size(self.size, self.size)
        if len(self.hessian_blocks) == 1:
            return self.hessian_blocks[0]  # type: ignore[no-any-return]
        return self.hessian_times(np.eye(self.size))

    @property
    def gradient(self) -> Floats:
        """The gradient at `x0`."""
        return self.hessian_times(self.start)

    def hessian_times(self, vectors: Floats) -> Floats:
        """The Hessian's product with vectors.

        Args:
            vectors: In these coordinates, along the last axis.

        Returns:
            The products, in the same shape.
        """
        return _times(self.hessian_blocks, vectors, self.size)

    def from_eigenbasis(self, vectors: Floats) -> Floats:
        """Takes vectors to these coordinates.

        Args:
            vectors: With a value for each of the problem's curvatures, along the last axis.

        Returns:
            The vectors, with a value for each coordinate.
        """
        return _times(self.vector_blocks, vectors, self.size)

    def to_eigenbasis(self, vectors: Floats) -> Floats:
        """Takes vectors to the basis of the eigenvectors.

        Args:
            vectors: In these coordinates, along the last axis.

        Returns:
            The vectors, with a value for each of the problem's curvatures.
        """
        return _times(self.vector_blocks.mT, vectors, self.size)

    def __repr__(self) -> str:
        blocks = "" if self.block == self.size else f", in blocks of {self.block:,}"
        return f"Dense({self.size:,} coordinates{blocks})"


def _times(blocks: Floats, vectors: Floats, most: int) -> Floats:
    """A block-diagonal matrix times each vector, without the padding past `most` values."""
    count, _, columns = blocks.shape
    parts = _in_blocks(vectors.reshape(-1, vectors.shape[-1]), count, columns)
    products = (parts.swapaxes(0, 1) @ blocks.mT).swapaxes(0, 1)
    return products.reshape(*vectors.shape[:-1], -1)[..., :most]


def _in_blocks(values: Floats, count: int, length: int) -> Floats:
    padded = np.zeros((*values.shape[:-1], count * length))
    padded[..., : values.shape[-1]] = values
    return padded.reshape(*values.shape[:-1], count, length)


def with_eigenvalues(vector_blocks: Floats, values: Floats) -> Floats:
    """The blocks of the symmetric matrix that has these eigenvectors and eigenvalues."""
    count, _, columns = vector_blocks.shape
    blocks = vector_blocks * _in_blocks(values, count, columns)[:, None] @ vector_blocks.mT
    return (blocks + blocks.mT) / 2


def check_size(size: int, block: int) -> None:
    if size * max(block, _LEAST_BLOCK) > MAX_DENSE**2:
        raise InputError(
            f"a dense problem may have {MAX_DENSE:,} coordinates, or in blocks of b, "
            f"{MAX_DENSE**2:,} / max(b, {_LEAST_BLOCK}); got {size:,} in blocks of {block:,}"
        )


def rotation_of(curvature: Floats, start: Floats, optimum: Floats, seed: int, block: int) -> Dense:
    """A diagonal problem after a uniformly random rotation of each `block` coordinates."""
    size = len(curvature)
    with progress.blocking(size * block**2 > _SLOW_WORK):
        if (vectors := _in_use.get((size, seed, block))) is None:
            vectors = _in_use[size, seed, block] = _drawn(size, seed, block)
        hessian = with_eigenvalues(vectors, curvature)
    start, optimum = _times(vectors, start, size), _times(vectors, optimum, size)
    return Dense(start + optimum, optimum, start, hessian, vectors, (seed, block))


def _drawn(size: int, seed: int, block: int) -> Floats:
    generator = np.random.default_rng(seed)
    whole, left = divmod(size, block)
    vectors = np.zeros((whole + bool(left), block, block))
    vectors[:whole] = _orthogonal(generator.standard_normal((whole, block, block)))
    if left:
        vectors[whole:, :left, :left] = _orthogonal(generator.standard_normal((1, left, left)))
    return vectors


def _orthogonal(normals: Floats) -> Floats:
    """QR alone would favour some signs."""
    q, r = np.linalg.qr(normals)
    return q * np.copysign(1.0, r.diagonal(axis1=1, axis2=2))[:, None]  # type: ignore[no-any-return]
