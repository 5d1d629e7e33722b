"""Checking the adapters against the source of releases that cannot run here."""
