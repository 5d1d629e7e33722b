"""The words of --with and --load, with a number for each placeholder. No shell sees them."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass

from specprof.errors import SpecprofError

# What a shell would take as one piece, or else the start of JSON that has no quotes around it.
QUOTED_OR_JSON = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|(?P<json>\{\s*")""", re.DOTALL)
JSON_START = re.compile(r'\{\s*"')
SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|<|[12&]?>>?(&[12]|/\S*)?")
# A shell takes the quotes out of JSON that is itself in double quotes.
JSON_WITHOUT_QUOTES = re.compile(r"(-[\w.-]+=)?\{\s*\w+\s*:.*\}", re.DOTALL)


@dataclass(frozen=True)
class Template:
    option: str  # for messages
    text: str
    name: str  # of its placeholder, which may add to it, as in {k+1}

    def has_placeholder(self, text: str | None = None) -> bool:
        return bool(self._placeholder.search(self.text if text is None else text))

    def words(self, value: int) -> list[str]:
        """No message repeats the text, which may hold a key."""
        text = self._placeholder.sub(lambda found: str(value + int(found[1] or 0)), self.text)
        try:
            words = shlex.split(_with_json_quoted(text.replace("\\\n", " ")))
            for word in filter(JSON_START.match, words):
                json.loads(word)
        except json.JSONDecodeError as error:
            raise SpecprofError(f"{self.option} has JSON with a mistake: {error.msg}.") from None
        except ValueError as error:
            cause = str(error).lower()
            raise SpecprofError(f"{self.option} cannot be split into words: {cause}.") from None
        if not words:
            raise SpecprofError(f"{self.option} is empty.")
        if any(map(SHELL_OPERATOR.fullmatch, words)):
            raise SpecprofError(
                f"{self.option} has a pipe, a redirection or several commands, and no shell reads "
                "it. Put those in a script, or after `sh -c`."
            )
        if any(map(JSON_WITHOUT_QUOTES.fullmatch, words)):
            raise SpecprofError(
                f"{self.option} has JSON that lost its quotes to the shell. Put all of it in "
                """single quotes, and none around the JSON: '--flag {"name": 1}'."""
            )
        return words

    @property
    def _placeholder(self) -> re.Pattern[str]:
        return re.compile(rf"\{{ *{self.name} *(?:\+ *([0-9]{{1,4}}) *)?\}}")


def _with_json_quoted(text: str) -> str:
    """Quotes within quotes within quotes are hard to type, so JSON needs none of its own."""
    pieces, at = [], 0
    while found := QUOTED_OR_JSON.search(text, at):
        start, end = found.span()
        if found["json"]:
            end = json.JSONDecoder().raw_decode(text, start)[1]
        pieces += [text[at:start], shlex.quote(text[start:end]) if found["json"] else found[0]]
        at = end
    return "".join(pieces) + text[at:]
