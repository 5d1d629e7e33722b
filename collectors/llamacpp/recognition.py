"""Telling a llama-server from other processes."""

from __future__ import annotations

import re

import psutil

from specprof.collectors.processes import command_line


def is_server(process: psutil.Process) -> bool:
    return bool(re.match(r"(\S*/)?llama-server(\s|$)", command_line(process)))
