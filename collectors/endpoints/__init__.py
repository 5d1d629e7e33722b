"""Polling a server's own HTTP endpoints, which needs no privileges."""
