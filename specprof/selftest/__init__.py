"""`specprof doctor --self-test`: specprof against known truth, on this machine's GPUs.

Start at `run`. Its parts are in `attached` and `cupti`, and each runs in processes of its own.
"""
