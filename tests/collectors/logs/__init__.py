"""Logs, saved metrics and pasted replies."""
