"""The solver and k-means, in Numba for the CPU and in torch for any device."""
