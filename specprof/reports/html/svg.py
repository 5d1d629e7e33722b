"""A matplotlib drawing as SVG that can stand inside any page, and takes that page's text colour."""

from __future__ import annotations

import io
from collections.abc import Callable
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#010203"  # what is drawn in this colour gets that of the text around it
WIDTH_PX = 320  # about what a phone has room for, so that text keeps its size there
PX_PER_INCH = 72  # in matplotlib's SVG
STYLE = {
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,
    "font.family": "DejaVu Sans",  # which comes with matplotlib, and is wider than most
    "font.size": 12,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left"), False),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),  # a tick mark would need an id
    "xtick.major.pad": 7,
    "axes.edgecolor": INK,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": INK,
    "grid.alpha": 0.15,
    "lines.color": INK,
    "lines.linewidth": 1.5,
}


def inline_svg(draw: Callable[[Axes], None], height_px: int, description: str) -> Markup:
    """It has no id, so `draw` may use no marker and no collection, for which SVG needs them."""
    file = io.StringIO()
    with style.context(["default", STYLE]):  # whatever the user's own settings are
        inches = WIDTH_PX / PX_PER_INCH, height_px / PX_PER_INCH
        figure = Figure(figsize=inches, layout="constrained")
        draw(figure.add_subplot())
        for artist in figure.findobj():
            artist.set_clip_on(False)  # clipping needs an id too
        figure.savefig(file, format="svg", transparent=True)
    return _for_a_page(ElementTree.fromstring(file.getvalue()), description)


def _for_a_page(drawing: ElementTree.Element, description: str) -> Markup:
    """Only the shapes: matplotlib's style sheet would apply to the whole page."""
    attributes = {"viewBox": drawing.attrib["viewBox"], "role": "img", "aria-label": description}
    svg = ElementTree.Element("svg", attributes)
    svg.extend(drawing.findall("{*}g"))
    for element in svg.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib.pop("id", None)
        if own_style := element.get("style"):
            element.set("style", own_style.replace(INK, "currentColor"))
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
