"""Continuous kernels, outside the server: how much to trace, and what the traced steps say."""
