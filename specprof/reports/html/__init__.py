"""`report --html`: the report's Document and its charts, as one page that needs no network.

`page` lays it out, `markup` renders any Document, `charts` says what is drawn, and `svg` is all
that sets matplotlib up. Import this package only when a page is wanted, since matplotlib is slow
to load.
"""

import logging

# Or Python would print matplotlib's remarks on its font cache and on an unwritable home.
logging.getLogger("matplotlib").addHandler(logging.NullHandler())

from specprof.reports.html.page import as_html, as_notebook_html, tuning_page  # noqa: E402

__all__ = ["as_html", "as_notebook_html", "tuning_page"]
