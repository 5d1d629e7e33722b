"""Taking passwords, signatures, keys and home folders out of text that came from outside.

Text is cleaned before it is cut to length: half a URL no longer shows which part is its password.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable

HIDDEN = "***"
SECRET_NAME = re.compile(
    r"(?i)(?:(?:api|access|admin|auth|hf|hub|private|secret|session)[-_]?(?:keys?|token)"
    r"|(?<![a-z])(?:authorization|credentials?|passwd|password|secret|signature))(?![a-z])"
)
ASSIGNED_SECRET = re.compile(
    rf"""({SECRET_NAME.pattern.removeprefix("(?i)")}(?:=|['"]: ?))"""
    r"""(?!None\b|null\b)(?:\[[^\]\n]*\]?|'[^'\n]*'?|"[^"\n]*"?|[^\s,]+)""",
    re.IGNORECASE,
)

# With one slash too, which is what pathlib leaves of a URL. One letter is a Windows drive.
SCHEME = re.compile(r"(?<![A-Za-z0-9+])[A-Za-z][A-Za-z0-9+]{1,30}:/+")
HOST = r"(?:(?:[\w-]{1,63}\.){0,10}[\w-]{1,63}\.?|\[[\w:.%]{2,60}\])"
PLACE = re.compile(rf"(?:{HOST}(?::\d{{0,5}}|:PORT)?)?(?:/.*)?", re.DOTALL)
PATH_START = r"/(?!/)|[.~]|[A-Za-z]:[\\/]"
URL_WITHOUT_SCHEME = re.compile(
    rf"(?!{PATH_START})[^:]*:(?!:).*@[\w\[]"  # user:password@host
    rf"|(?!{PATH_START})[^:@]+@{HOST}(?::\d+(?![\w:])|/)"  # token@host:port, not ssh's user@host
    r"|[^?]+\?[^=]+=",  # file?signature=
    re.DOTALL,
)
WORD = re.compile(r"""([(`'"]*(?:--[\w-]+=)?)(\S+)""")
CLOSING_MARKS = ".,:;)`'\""

ANY_HOME = (
    r"(?:[A-Za-z]:)?[\\/]{1,2}(?:Users|Documents and Settings)[\\/]{1,2}"
    r"""(?:[^\\/:'"\n]{1,64}(?=\\)|[^\\/\s:'"]+)"""  # a name on Windows may have spaces
    r"""|(?:/[\w.-]+){0,8}?/(?:home\w{0,2}|[Uu]sers)/[^/\s:'"]+|/root(?![\w.-])"""
    r"""|(?:/[^/\s:'"]+){1,12}?(?=/\.(?:cache|conda|local)/)"""
    r"|~[A-Za-z_][\w.-]*(?=/)"
)
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.:+-]+")


def without_credentials(text: str, is_exempt: Callable[[str], bool] = lambda _: False) -> str:
    """Free text, in which each URL keeps only its scheme, host and path."""

    def cleaned(found: re.Match[str]) -> str:
        word = found[2].rstrip(CLOSING_MARKS)
        url = url_without_credentials(word)
        return found[0] if url == word or is_exempt(word) else found[0].replace(word, url)

    if any(mark in text for mark in ("@", "?", ":/")):
        text = WORD.sub(cleaned, text)
    has_assignment = any(mark in text for mark in ("=", "':", '":'))
    return ASSIGNED_SECRET.sub(rf"\1{HIDDEN}", text) if has_assignment else text


def url_without_credentials(text: str) -> str:
    """All of the text is one name, which may be a URL, and need not be a valid one."""
    scheme = SCHEME.search(text)
    before = text[: scheme.start()] if scheme else text
    if scheme and not (URL_WITHOUT_SCHEME.match(text) and re.search("[:@?]", before)):
        rest = text[scheme.end() :]
        is_file = scheme[0].lower().startswith("file:")
        return text[: scheme.end()] + (rest.partition("?")[0] if is_file else _place(rest))
    if not URL_WITHOUT_SCHEME.match(text):
        return text
    return text.partition("?")[0] if re.match(PATH_START, text) else _place(text)


def without_homes(text: str) -> str:
    """Anyone's home folder becomes `~`, so the paths are for reading and not for use."""
    if "/" not in text and "\\" not in text:
        return text
    own = (rf"{re.escape(home)}(?![\w-])|" for home in sorted(own_homes(), key=len, reverse=True))
    return re.sub(rf"(?<![\w~-])(?:{''.join(own)}{ANY_HOME})", "~", text)


def own_homes() -> list[str]:
    """That of the user who called comes first: under sudo, it is still `~` in their shell."""
    names = dict.fromkeys((f"~{os.environ.get('SUDO_USER', '')}", "~"))
    homes = (os.path.expanduser(name).rstrip("/") for name in names)
    return [home for home in homes if os.path.isabs(home)]


def model_name(name_or_place: str) -> str:
    """A hub name as it is, and of a path or a URL only its last part."""
    return name_or_place if HUB_NAME.fullmatch(name_or_place) else last_part(name_or_place)


def last_part(path_or_url: str) -> str:
    path = without_homes(url_without_credentials(path_or_url)).partition("?")[0]
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]


def _place(address: str) -> str:
    """The host and path. A parser would not do: people leave `@/?#` in passwords unescaped."""
    login, _, rest = address.rpartition("@")
    if in_query := re.match(r"([^?#]*)[?#].*=", login, re.DOTALL):
        rest = in_query[1] if "/" in in_query[1] and "@" not in in_query[1] else HIDDEN
    place = re.split(r"[?#;&]", rest)[0]
    return place if PLACE.fullmatch(place) else HIDDEN  # such as a login whose end was cut off
