"""The Numba kernels. Importing anything here loads Numba, so callers do it on use."""
