"""The docs' links lead somewhere, and what they say of the command line is true."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from specprof.cli import verbs
from tests.support import cli
from tests.support.paths import ROOT

README = ROOT / "README.md"
COMMANDS = ROOT / "docs/reference/commands.md"
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "samples/README.md", *DOCS]
OPTION = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def relative_links(page):
    """Each as the file that it leads to, and its anchor or ''."""
    inlines = [child for token in tokens_of(page) for child in token.children or ()]
    for inline in inlines:
        if inline.type in ("link_open", "image"):
            url = urlsplit(inline.attrGet("href") or inline.attrGet("src"))
            if not url.scheme:
                target = page.parent / unquote(url.path) if url.path else page
                yield target.resolve(), unquote(url.fragment)


def anchor_of(heading):
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def anchors_of(page):
    """As GitHub makes them: a repeated heading gets -1, -2 and so on."""
    tokens, seen = tokens_of(page), Counter()
    for token, text in pairwise(tokens):
        if token.type == "heading_open":
            anchor = anchor_of("".join(child.content for child in text.children))
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in relative_links(README)}
    assert {page.resolve() for page in DOCS} - linked == set()


def reference_of(verb):
    """The verb's section of the reference, and the shared lists of options that it links to."""
    sections = re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", COMMANDS.read_text(), re.MULTILINE)
    by_anchor = {anchor_of(heading): text for heading, text in sections}
    shared = re.findall(r"\(#(options-for-\w+)\)", by_anchor[verb])
    return "".join(by_anchor[anchor] for anchor in (verb, *shared))


@pytest.mark.parametrize("verb", verbs.commands)
def test_the_reference_lists_exactly_the_options_of_each_verb(verb):
    options = [each for each in verbs.commands[verb].params if isinstance(each, click.Option)]
    names = {name for option in options for name in option.opts}
    reference = reference_of(verb)
    assert names - set(OPTION.findall(reference)) == set()

    first_cells = re.findall(r"^\| (.*?) \|", reference, re.MULTILINE)
    assert set(OPTION.findall(" ".join(first_cells))) - names == set()


def test_the_readme_opens_with_a_real_verdict():
    example = next(token for token in tokens_of(README) if token.type == "fence")
    command, *shown = example.content.splitlines()
    printed = cli.run(*command.removeprefix("$ specprof ").split()).stdout
    assert " ".join(shown).split() == printed.split("\n\n")[0].split()
