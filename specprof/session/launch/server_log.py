"""The file that takes the output of the command that `specprof run` starts.

A pipe or a terminal could go away with specprof, and the server's next write would fail.
"""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from specprof import files
from specprof.collectors.logs.prompts import text_without_prompts
from specprof.redaction import cleaned, short_line
from specprof.session.console import say

CHUNK_BYTES = 256 * 1024
LAST_LINES = 10


class ServerLog:
    def __init__(self, recording: Path, is_echoed: bool) -> None:
        self.path = next(files.unused_names(str(recording).removesuffix(".specprof"), ".log"))
        self.is_echoed = is_echoed
        files.create(self.path, files.PRIVATE)  # it may get keys and prompts
        self.fd = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW)
        self._echoed_bytes = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self._is_in_long_line = False

    def echo(self, to_the_end: bool = False) -> None:
        """Copy what is new to stderr in whole lines, so that specprof's own lines stay whole."""
        size_bytes = os.fstat(self.fd).st_size
        while self.is_echoed and self._echoed_bytes < size_bytes:
            chunk = os.pread(self.fd, CHUNK_BYTES, self._echoed_bytes)
            self._echoed_bytes = self._echoed_bytes + len(chunk) if chunk else size_bytes
            self._echo_lines(self._decoder.decode(chunk))
            if not to_the_end:
                break
        if self._unfinished and to_the_end:
            self._echo_lines("\n")

    def _echo_lines(self, text: str) -> None:
        if self._is_in_long_line:
            _, newline, text = text.partition("\n")
            self._is_in_long_line = not newline
        lines, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
        if newline:
            say(text_without_prompts(lines))
        if len(self._unfinished) > CHUNK_BYTES:
            # Without its start, nothing would show that the rest is a prompt, or half a key.
            start = text_without_prompts(self._unfinished).rpartition(" ")[0]
            say(f"{start} ... (the rest of this line is in {self.path})")
            self._unfinished, self._is_in_long_line = "", True

    def last_lines(self) -> list[str]:
        start = max(os.fstat(self.fd).st_size - CHUNK_BYTES, 0)
        text = os.pread(self.fd, CHUNK_BYTES, start).decode(errors="replace")
        whole = text.partition("\n")[2] if start else text
        lines = text_without_prompts(whole).splitlines()[-LAST_LINES:]
        return [short_line(cleaned(line)) for line in lines]

    def remove_if_empty(self) -> bool:
        """Only once nothing can write to it any more."""
        is_empty = not os.fstat(self.fd).st_size
        if is_empty:
            self.path.unlink(missing_ok=True)
        return is_empty
