"""Reading the HTML report without a browser."""

from html.parser import HTMLParser
from unittest import mock

from markupsafe import Markup

from specprof.reports.html import as_html, page

STARTS = {"tr": "\n", "th": "  ", "td": "  ", "li": "\n  - ", "p": "\n", "figcaption": "\n  "}
HEADINGS = ("h1", "h2", "summary")


class Words(HTMLParser):
    """A line for each row, item, paragraph and heading. Rows and items are indented."""

    def __init__(self, html):
        super().__init__()
        self.text, self._is_style = "", False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self._is_style = tag == "style"
        self.text += "\n" if tag in HEADINGS else STARTS.get(tag, "")

    def handle_data(self, data):
        self.text += "" if self._is_style else data.replace("\n", "")


def page_as_text(report):
    """Each chart is its text alternative, which saves drawing it."""

    def described(draw, height_px, description):
        return Markup("<li>{}</li>").format(description)

    with mock.patch.object(page, "inline_svg", described):
        return Words(as_html(report)).text
