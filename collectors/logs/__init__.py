"""Reading what engines print: logs, saved metrics and pasted replies."""
