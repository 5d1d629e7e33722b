"""`specprof run` puts a copy of this file on PYTHONPATH, as sitecustomize.py.

Any Python below the command reads it, so it keeps to what Python 2.7 can parse.
"""

import os
import sys

folder = os.path.dirname(__file__)
try:
    if sys.version_info[:2] > (3, 9):  # noqa: UP036
        __import__("_specprof_doorbell").install()
except Exception:
    pass  # the program must start all the same. specprof will say that it has no door
finally:
    sys.modules.pop("_specprof_doorbell", None)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path_importer_cache.pop(folder, None)

# Make way for the environment's own. If there is none, `site` expects this very ImportError.
# Python 2 empties a module that nothing refers to.
this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
