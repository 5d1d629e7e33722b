"""The command line: one file for each verb, and the options that verbs share.

A verb checks its options and calls `specprof.session`. It imports anything slow only when it runs,
so that `--help` stays quick.
"""
