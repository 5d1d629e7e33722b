"""Watching functions of a native process through the kernel's uprobes."""
