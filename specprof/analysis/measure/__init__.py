"""Figures from Observations, with one file for each part of a report.

Start with `acceptance` and `budget`, then `against_plain/`, which gives the speed-up. A new figure
is a field of one of these files' classes.
"""
