"""Timing the phases of a step on a GPU, with CUDA events. Start at `hooks`."""
