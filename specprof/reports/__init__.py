"""Formats for the results of an analysis. They compute nothing."""
