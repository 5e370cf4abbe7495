"""Numba kernels. Each is serial, releases the GIL and allocates nothing."""
