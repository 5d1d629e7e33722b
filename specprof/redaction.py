"""Taking passwords, signatures, keys and home folders out of text.

`cleaned` is for what specprof says, `plain_text` for text from outside, and `shareable_text` for
whatever goes into a recording or a report.

Text is cleaned before it is cut to length: half a URL no longer shows which part is its password.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from functools import cache
from urllib.parse import unquote

LONGEST_TEXT = 400
LONGEST_CLEANED = 2**14  # far more, so that a URL is seen whole before it is cut

HIDDEN = "***"
SECRET_NAME = re.compile(
    r"(?i)(?:(?:api|access|admin|auth|hf|hub|private|secret|session)[-_]?(?:keys?|token)"
    r"|(?<![a-z])(?:authorization|credentials?|passwd|password|secret|signature))(?![a-z])"
)
SIGN_OF_SECRET = re.compile("key|token|auth|credential|passw|secret|signature|bearer|-hft")
KEY_SHAPE = re.compile(r"^(?:hf_|sk-)\w|[^\W_]{20}|(?=[^\W_]{8})(?:[A-Za-z]+\d|\d+[A-Za-z])")
FILE_NAME = r"[\w.+-]+\.(?:log|txt|jsonl?|prom|specprof|gz|py|ya?ml)(?![\w/]|[.:]\w)"
CALL = r"[\w.]*\([^\n]*\)(?!\w)"
ASSIGNED_SECRET = re.compile(
    rf"""((?!signature){SECRET_NAME.pattern.removeprefix("(?i)")}(?:=|['"]: ?)"""
    r"|authorization: (?:bearer|basic) )"
    rf"(?!None\b|null\b|{CALL}|{FILE_NAME})"
    r"""(?:\[[^\]\n]*\]?|'[^'\n]*'?|"[^"\n]*"?|[^\s,]+)""",
    re.IGNORECASE,
)
# After these, only a value in the shape of a key is one: not so `token=42` or `signature=(a, b)`.
POSSIBLE_SECRET = re.compile(
    rf"""((?:{SECRET_NAME.pattern.removeprefix("(?i)")}|token|bearer|-hft)"""
    rf"""['"]?(?:=|: ?|,? )['"]?)(?!{CALL}|{FILE_NAME})([\w.+/=%~-]+)""",
    re.IGNORECASE,
)

# With one slash too, which is what pathlib leaves of a URL. One letter is a Windows drive.
SCHEME = re.compile(r"(?<![A-Za-z0-9+])[A-Za-z][A-Za-z0-9+]{1,30}:/+")
HOST = r"(?:(?:[\w-]{1,63}\.){0,10}[\w-]{1,63}\.?|\[[\w:.%]{2,60}\])"
PLACE = re.compile(rf"(?:~|{HOST}(?::\d{{0,5}}|:PORT)?)?(?:/.*)?", re.DOTALL)
PATH_START = r"/(?!/)|[.~]|[A-Za-z]:[\\/]"
NO_HOST = rf"sha256:|{FILE_NAME}"
NO_LOGIN = rf"{PATH_START}|[^:]*[\w)\]]\[[^:\]]*:"  # or a slice, as in x[:,0]@w
URL_WITHOUT_SCHEME = re.compile(
    rf"(?!{NO_LOGIN})(?://)?[^:/]*:(?!:).*@(?!{NO_HOST})[\w\[]"  # user:password@host
    # token@host:port, but not ssh's user@host
    rf"|(?!{NO_LOGIN})(?://)?[^:@/]+@(?!{NO_HOST}){HOST}(?::\d+(?![\w:])|/)"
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
END_OF_HOME = r"""(?=[/\\\s'"`):]|[.,;]?(?:\s|$))"""
REMOTE_URL = r"""(?:\b(?!file:)[A-Za-z][\w+]{1,30}://|\b(?:https?|s3|gs):/)[^/\s][^\s'",]*"""
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.:+-]+")

OTHER_SECRET_NAME = re.compile(r"\w+_(TOKEN|PASS)|--token|-hft")
KEY_LIST_OPTION = re.compile(r"--api[-_]keys?")  # vLLM takes several words, llama.cpp commas
QUOTED_OR_WORD = re.compile(r"""(?<!\w)'[^'\n]*'(?!\w)|"[^"\n]*"|[^\s'"]+""")
SHORTEST_SECRET = 8  # anything shorter also occurs by chance, as a word or a number


def cleaned(message: str) -> str:
    """For the user: no credentials, and paths that still work without naming a home."""
    for given, shown in _given_secrets():
        message = message.replace(given, shown)
    return _without_own_home(without_credentials(message, is_exempt=os.path.lexists))


def plain_text(text: str) -> str:
    """One short line that holds no credentials and cannot steer a terminal."""
    return short_line(without_credentials(text[:LONGEST_CLEANED]))


def short_line(text: str) -> str:
    """For text that has been cleaned."""
    text = text[:LONGEST_TEXT]
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def shareable_text(text: str) -> str:
    """The same for recordings and reports, which people pass on: it names no home folder."""
    return short_line(without_homes(without_credentials(text[:LONGEST_CLEANED])))


def without_credentials(text: str, is_exempt: Callable[[str], bool] = lambda _: False) -> str:
    """Free text, in which each URL keeps only its scheme, host and path, and `***@` for a login."""

    def in_word(found: re.Match[str]) -> str:
        word = found[2].rstrip(CLOSING_MARKS)
        url = url_without_credentials(word)
        return found[0] if url == word or is_exempt(word) else found[0].replace(word, url)

    if any(mark in text for mark in ("@", "?", ":/")):
        text = WORD.sub(in_word, text)
    if not SIGN_OF_SECRET.search(text.lower()):  # far quicker than the two patterns
        return text
    text = ASSIGNED_SECRET.sub(rf"\1{HIDDEN}", text)
    return POSSIBLE_SECRET.sub(lambda x: x[1] + HIDDEN if KEY_SHAPE.search(x[2]) else x[0], text)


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
    own = (f"{re.escape(home)}{END_OF_HOME}|" for home in sorted(own_homes(), key=len)[::-1])
    pattern = rf"({REMOTE_URL})|(?<![\w~-])(?:{''.join(own)}{ANY_HOME})"
    return re.sub(pattern, lambda found: found[1] or "~", text)


def own_homes() -> set[str]:
    """Under sudo, that of the user who called too."""
    names = (f"~{os.environ.get('SUDO_USER', '')}", "~")
    homes = (os.path.expanduser(name).rstrip("/") for name in names)
    return {home for home in homes if os.path.isabs(home)}


def model_name(name_or_place: str) -> str:
    """A hub name as it is, and of a path or a URL only its last part."""
    return name_or_place if HUB_NAME.fullmatch(name_or_place) else last_part(name_or_place)


def last_part(path_or_url: str) -> str:
    path = without_homes(url_without_credentials(path_or_url)).partition("?")[0]
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1].removeprefix(f"{HIDDEN}@")


def _place(address: str) -> str:
    """The host and path. A parser would not do: people leave `@/?#` in passwords unescaped."""
    has_login = re.match("/*[^/]*[:@]", address)  # any other @ is in the path, as in repo@main
    login, at, rest = address.rpartition("@") if has_login else ("", "", address)
    if in_query := re.match(r"([^?#]*)[?#].*=", login, re.DOTALL):
        at, rest = "", in_query[1] if "/" in in_query[1] and "@" not in in_query[1] else HIDDEN
    place = re.split(r"[?#;&]", rest)[0]
    if not PLACE.fullmatch(place):  # such as a login whose end was cut off
        return HIDDEN
    return f"{HIDDEN}@{place}" if at else place


@cache
def _given_secrets() -> list[tuple[str, str]]:
    """Each with what to show for it. These are known whole, so they are found in any sentence."""
    found = {}
    for name, value in _given_values():
        if len(value) < SHORTEST_SECRET or os.path.lexists(value) or re.fullmatch(FILE_NAME, value):
            continue
        is_key = name.upper().endswith("KEY") and KEY_SHAPE.search(value)  # unlike CACHE_KEY=main
        if is_key or SECRET_NAME.search(name) or OTHER_SECRET_NAME.fullmatch(name):
            found[value] = HIDDEN
        elif (url := url_without_credentials(value)) != value:
            found[value] = found[value.replace("//", "/")] = url  # the second, as pathlib has it
            login = value.rpartition("@")[0] if HIDDEN in url else ""
            password = login.split("://")[-1].split(":", 1)[-1]
            found |= {p: HIDDEN for p in (password, unquote(password)) if len(p) >= SHORTEST_SECRET}
    return sorted(found.items(), key=lambda pair: -len(pair[0]))


def _given_values() -> Iterator[tuple[str, str]]:
    """With the name of their variable or option."""
    yield from os.environ.items()
    scripts = (word.split() for word in sys.argv[1:] if " -" in word)  # of sh -c
    for words in (sys.argv[1:], *scripts):
        option = ""
        for word in words:
            assigned = re.fullmatch(r"([\w-]+)=(.*)", word, re.DOTALL)
            name, value = assigned.groups() if assigned else (option, word)
            if re.fullmatch(r"-[\w-]+", word):
                option = word
            elif KEY_LIST_OPTION.fullmatch(name):
                yield from ((name, key) for key in value.split(","))
            else:
                option = ""
                yield name, value


def _without_own_home(message: str) -> str:
    """Written so that a shell expands it again: `~` only begins a word, and never in quotes."""
    homes = own_homes()
    # With two, the shell may be the caller's or, after `sudo -i`, root's.
    if len(homes) != 1 or (folder := homes.pop()) not in message:
        return message
    home = re.compile(rf"(?<![\w./~-]){re.escape(folder)}{END_OF_HOME}")

    def shortened(found: re.Match[str]) -> str:
        text, begins_word = found[0], not message[found.start() - 1 : found.start()].strip()
        if not home.search(text):
            return text
        if begins_word and text.startswith(f"'{folder}/"):
            return f"~/{shlex.quote(text[len(folder) + 2 : -1])}"
        if text[0] == "'":
            if re.search(r'[$`"\\!]', text):  # which double quotes would change
                return home.sub("""'"$HOME"'""", text)
            text = f'"{text[1:-1]}"'
        if begins_word and home.match(text, len(text) - len(text.lstrip("(`"))):
            text = home.sub("~", text, count=1)
        return home.sub("$HOME", text)

    return QUOTED_OR_WORD.sub(shortened, message)
