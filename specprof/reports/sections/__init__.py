"""The sections of the report, by subject. Each is a function from a Report to a Section.

`reports.report.SECTIONS` lists them. Labels and units are here, and sentences in `explain`.
"""
