"""Watching llama-server from outside, through uprobes. No code enters it.

collector.py runs the rest in this order: examination.py reads the server's options and files,
plan.py chooses the functions, steps.py turns their hits into steps, and counting.py checks and
counts those.
"""
