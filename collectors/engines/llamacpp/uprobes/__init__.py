"""Watching llama-server from outside, through uprobes. Start at collector.py."""
