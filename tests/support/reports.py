"""A report in the forms that tests look at."""

import json

from specprof.reports import text
from specprof.reports.json_report import as_json
from specprof.reports.report import report_document

UNWRAPPED = 100_000


def full_text(report):
    """Every section, with no line broken."""
    return text.render(report_document(report), UNWRAPPED)


def json_with_text(report):
    return json.loads(json.dumps(as_json(report), allow_nan=False)) | {"text": full_text(report)}


def evidence(report):
    """Of each finding in the JSON, by its cause."""
    return {finding["cause"]: finding["evidence"] for finding in report["verdict"]["findings"]}
