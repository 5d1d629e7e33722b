"""The findings, each with its rule, its evidence, its general advice and how to confirm that.

To add one, add a file here that defines a `Symptom`: nothing lists the files. `kv_pressure` is a
short example.
"""
