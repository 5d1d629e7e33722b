"""The dashboard. It shows the results of an analysis, and computes none."""
