"""Watching functions of a native process through the kernel's uprobes. It knows no engine.

binary.py finds the functions, x86_64.py and aarch64.py find the places in them where a probe is
safe, and perf.py puts the probes there and reads their hits.
"""
