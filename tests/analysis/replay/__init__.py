"""Replaying n-gram lookup on traffic."""
