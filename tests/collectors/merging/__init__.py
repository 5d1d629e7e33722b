"""Merging the recordings of a server's nodes."""
