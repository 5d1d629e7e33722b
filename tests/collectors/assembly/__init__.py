"""Putting the ranks' records of a step together."""
