"""Requests to a server, each bounded in time and size."""
