"""Continuous kernels inside the server: a tap in C on its own CUPTI, opened for short windows."""
