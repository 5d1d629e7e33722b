"""Tests that call CUDA themselves, so they run in the Python of the simulated runtime."""
