"""Running the `specprof` command in the test's own process, which saves a second of imports."""

import os
import runpy
import subprocess
import sys
import tempfile
import warnings
from unittest import mock

HIDDEN_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


def run(*arguments, cwd=None):
    """Returns what `subprocess.run` would. It suits verbs that only read and write files."""
    words = ["specprof", *map(str, arguments)]
    before, status = os.getcwd(), 0
    with (
        tempfile.NamedTemporaryFile("w+", encoding="utf-8") as out,
        tempfile.NamedTemporaryFile("w+", encoding="utf-8") as err,
        mock.patch.multiple(
            sys, argv=words, stdout=out, stderr=err, __stdout__=out, __stderr__=err
        ),
        warnings.catch_warnings(record=True) as warned,
    ):
        try:
            os.chdir(cwd or before)
            runpy.run_module("specprof", run_name="__main__")
        except SystemExit as end:
            status = end.code or 0
        finally:
            os.chdir(before)
            sys.stdout.flush()
            sys.stderr.flush()
        # pytest would keep to itself the warnings that a user sees.
        for each in warned:
            if not issubclass(each.category, HIDDEN_WARNINGS):
                print(f"{each.category.__name__}: {each.message}", file=err)
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(words, status, out.read(), err.read())
