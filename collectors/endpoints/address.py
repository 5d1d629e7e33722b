"""A server's URL, as people give it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from specprof.errors import SpecprofError

DEFAULT_PORTS = {"http": 80, "https": 443}
# Endpoints that people paste in place of the server's root. What comes before is a proxy's prefix.
ENDPOINT = re.compile(
    r"(/v1(/(chat/completions|completions|responses|messages|models|loads))?"
    r"|/(metrics|health|generate|completion|slots|props|docs|(get_)?server_info))?/*$"
)
ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}  # as servers print where they listen


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    prefix: str
    login: str | None = field(default=None, repr=False)  # user:password

    def __str__(self) -> str:
        port = "" if self.port == DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{self.host}{port}{self.prefix}"


def parse_address(text: str) -> Address:
    """No message repeats the text, which may hold a password."""
    text = re.sub(r"^:?(?=\d{1,5}(/|$))", "localhost:", text.strip())
    try:
        url = parse_url(text if "://" in text else f"http://{text}")
    except LocationParseError:
        url = None
    # A password with / or # in it would pass for a host and a path.
    is_misread = url and "@" in f"{url.request_uri}{url.fragment}"
    if not url or url.scheme not in DEFAULT_PORTS or not url.host or is_misread:
        raise SpecprofError(
            "--url is not an http or https address. Give one like http://localhost:8000, "
            "with any special character in a password percent-encoded."
        )
    return Address(
        url.scheme,
        ANY_ADDRESS.get(url.host, url.host),
        DEFAULT_PORTS[url.scheme] if url.port is None else url.port,
        ENDPOINT.sub("", url.path or "", count=1),
        url.auth and unquote(url.auth),
    )
