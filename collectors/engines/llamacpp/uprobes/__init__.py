"""Watching llama-server from outside, through uprobes. Start at attachment.py."""
