"""The HTML report in a real browser: on a phone, in the dark, and with markup in every name."""

from dataclasses import replace

import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.model.facts import Node
from specprof.reports.html import as_html, as_notebook_html
from tests.support.paths import CASES
from tests.support.perfetto import chromium
from tests.support.recordings import Step, write_recording

pytestmark = pytest.mark.process
PHONE = {"width": 360, "height": 700}
MARKUP = """"'></title></style></svg><script>ran=1</script><img src=x.png>&lt;$x^2$ {{7*7}}"""
PLACES = ("model", "setting", "value", "node", "kernel", "function", "file", "notice")
ELEMENTS = "[...document.querySelectorAll('*')].map((each) => each.localName)"
OPEN_ALL = "document.querySelectorAll('details').forEach((each) => { each.open = true; })"
SIDEWAYS_PX = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
# Each text's colour, and that of the nearest background behind it.
COLOURS = """() => [...document.querySelectorAll('.sheet *')]
    .filter((each) => [...each.childNodes].some((node) => node.nodeType == 3 && node.data.trim()))
    .map((each) => {
        const behind = (element) => {
            const colour = getComputedStyle(element).backgroundColor;
            return colour.startsWith('rgba') ? behind(element.parentNode) : colour;
        };
        const style = getComputedStyle(each), ink = each.closest('svg') ? style.fill : style.color;
        return [ink, behind(each)].map((colour) => colour.match(/\\d+/g).map(Number));
    })"""
CHART_TEXTS = """() => [...document.querySelectorAll('svg text')].map((each) => {
    const box = each.getBoundingClientRect(), card = each.closest('.card').getBoundingClientRect();
    const scale = each.ownerSVGElement.getScreenCTM().a;
    return {
        size_px: parseFloat(getComputedStyle(each).fontSize) * scale,
        is_inside: card.left <= box.left && box.right <= card.right,
    };
})"""
HOST_STYLES = """() => [document.body, ...document.querySelectorAll('main, main *')].map((each) => {
    const style = getComputedStyle(each);
    const names = [...style].filter((name) => !/size|height|origin/.test(name));
    return names.map((name) => style.getPropertyValue(name));
})"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens some HTML from a file, on a phone. The page may ask for nothing else."""
    file, requests = tmp_path / "report.html", []

    def show(html, scheme="light"):
        file.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.emulate_media(color_scheme=scheme)
        page.goto(file.as_uri())
        page.evaluate(OPEN_ALL)
        return page

    with browser.new_context(viewport=PHONE) as context:
        context.on("request", lambda request: requests.append(request.url))
        show.requests = requests
        yield show


@pytest.fixture(scope="module")
def three_loads():
    runs = (
        specprof.load(CASES / f"verdicts/three_loads_{run}.specprof") for run in ("k4", "plain")
    )
    return analyse(*runs)


@pytest.fixture(scope="module")
def three_loads_page(three_loads):
    return as_html(three_loads)


def report_naming(path, text):
    """Each of PLACES holds its own name and that text. Redaction would take a name for a path."""
    name = {place: f"{place}{text}" for place in PLACES}
    function = {"name": "f", "file": "f.py", "caller": "", "samples": 400}
    sampled = {"samples": 400, "functions": [function]}
    report = analyse(specprof.load(write_recording(path, [Step()] * 30, host_functions=sampled)))
    facts = replace(
        report.facts,
        model=name["model"],
        settings={name["setting"]: name["value"]},
        nodes=[Node(name=name["node"], ranks=[0, 1], clock_from="pings")],
        notices=[name["notice"]],
    )
    top = [replace(report.host_functions.top[0], name=name["function"], file=name["file"])]
    return replace(
        report,
        facts=facts,
        host_functions=replace(report.host_functions, top=top),
        suspected_collectives=[name["kernel"]],
    )


@pytest.mark.parametrize("view", [as_html, as_notebook_html])
def test_users_text_stays_text(show, tmp_path, view):
    harmless = show(view(report_naming(tmp_path / "a.specprof", "")))
    page = show(view(report_naming(tmp_path / "b.specprof", MARKUP + "w" * 90)))
    text = page.inner_text("body").lower()  # a note begins with a capital
    assert [place for place in PLACES if f"{place}{MARKUP}" not in text] == []
    assert page.evaluate(ELEMENTS) == harmless.evaluate(ELEMENTS)
    assert page.evaluate("[document.scripts.length, window.ran]") == [0, None]
    assert set(show.requests) == {page.url}
    assert page.evaluate(SIDEWAYS_PX) == 0


def test_the_policy_would_stop_a_script_and_a_fetch(show, three_loads_page, tmp_path):
    (tmp_path / "x.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
    )
    added = "<script>ran=1</script><img src=x.svg>"
    effects = "[window.ran, document.images[0].naturalWidth]"
    assert show(added).evaluate(effects) == [1, 9]
    assert show(three_loads_page.replace("</body>", added)).evaluate(effects) == [None, 0]


def test_on_a_phone_charts_are_legible_and_only_a_wide_table_scrolls(show, three_loads_page):
    page = show(three_loads_page)
    assert page.evaluate(SIDEWAYS_PX) == 0
    texts = page.evaluate(CHART_TEXTS)
    assert min(text["size_px"] for text in texts) >= 11
    assert all(text["is_inside"] for text in texts)
    assert set(show.requests) == {page.url}


def luminance(colour):
    """As WCAG 2 defines it."""
    shares = (each / 255 for each in colour)
    red, green, blue = (s / 12.92 if s <= 0.04045 else ((s + 0.055) / 1.055) ** 2.4 for s in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_follows_the_theme_with_enough_contrast(show, three_loads_page, scheme):
    pairs = show(three_loads_page, scheme).evaluate(COLOURS)
    assert len(pairs) > 100
    for pair in pairs:
        ink, behind = map(luminance, pair)
        darker, lighter = (behind, ink) if scheme == "dark" else (ink, behind)
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def test_in_a_notebook_it_has_no_id_and_styles_nothing_else(show, three_loads):
    host = """<!DOCTYPE html><meta charset=utf-8><main><h1>a</h1><p class="card box"><code>b</code>
        <table><tr><th>c<td>d</table><svg><text>e</text><path d="M0 0H9"/></svg></main>"""
    page = show(host + as_notebook_html(three_loads), "dark")
    assert page.evaluate(HOST_STYLES) == show(host, "dark").evaluate(HOST_STYLES)
    assert page.locator("[id], use, [clip-path]").count() == 0
    assert page.locator(".specprof svg").count() == 7
