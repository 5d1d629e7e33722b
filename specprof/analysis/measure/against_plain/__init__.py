"""Speculation against plain decoding: the baseline, and the speed-up in all and at each load."""
