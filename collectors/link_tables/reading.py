"""Reading the file of `--link`: linkbench, nccl-tests or `nvidia-smi topo -m`, saved or pasted."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from specprof.collectors.link_tables import linkbench, nccl_tests
from specprof.collectors.link_tables.topology import topologies
from specprof.collectors.logs.repair import readable_forms
from specprof.collectors.user_files import UserFile
from specprof.errors import SpecprofError
from specprof.model.link import LinkTable, Topology

MOST_BYTES = 16 * 2**20
HOW_TO_MAKE = (
    "Make one with `specprof linkbench -o FILE`, or save the output of nccl-tests' "
    "`all_reduce_perf -b 1K -e 16M -f 2 -g GPUS`."
)
TABLE_DECORATION = re.compile(r'[|;,"*`\s]+')  # of Markdown and of spreadsheets
NEW_LINE = re.compile(r"[\n#]|(?=NCCL INFO|Rank \d)")


def read_link(path: Path, *others: Path) -> LinkTable:
    """The last all-reduce table of the files. It holds the others as `earlier`, and topologies."""
    files = list(map(_read_one, (path, *others)))
    tables = [table for own, _ in files for table in own]
    matrices = [matrix for _, own in files for matrix in own]
    last = tables[-1] if tables else LinkTable({}, "")
    return replace(last, earlier=tuple(tables[:-1]), topologies=tuple(matrices))


def _read_one(path: Path) -> tuple[list[LinkTable], list[Topology]]:
    texts = readable_forms(_read_text(path))[::-1]
    text = texts[0]
    found = max(map(_tables, texts), key=_rows_of)
    matrices = max(map(topologies, texts), key=_links_of)
    if _usable(found) or (matrices and not found):
        return _usable(found), matrices
    if found:
        cause = f"its table cannot be used: {found[-1]}"
    elif linkbench.JSON_KEY in text:
        cause = "its JSON is cut short or was changed"
    elif "NCCL INFO" in text:
        cause = "it has no complete row, and NCCL_DEBUG's output can split rows, so unset that"
    else:
        cause = "it has no complete row of linkbench, nccl-tests or `nvidia-smi topo -m`"
    raise SpecprofError(f"{path} gives no all-reduce latencies: {cause}. {HOW_TO_MAKE}")


def _tables(text: str) -> list[LinkTable | str]:
    """A paste may have lost its line breaks or gained some, so lines are cut anew."""
    words = TABLE_DECORATION.sub(" ", text)
    for row in (nccl_tests.ROW, linkbench.ROW, linkbench.HEADING):
        words = row.sub(r"\n\g<0>\n", words)
    lines = NEW_LINE.split(words)
    return [
        *nccl_tests.tables(lines),
        *linkbench.text_tables(lines),
        *linkbench.json_tables(text.splitlines()),
    ]


def _usable(found: list[LinkTable | str]) -> list[LinkTable]:
    return [table for table in found if isinstance(table, LinkTable)]


def _rows_of(found: list[LinkTable | str]) -> int:
    return sum(len(table.latency_us) + bool(table.transport) for table in _usable(found))


def _links_of(matrices: list[Topology]) -> tuple[int, ...]:
    whole = [each for each in matrices if each.is_whole]
    links = [link for each in whole or matrices for link in each.links.values()]
    return bool(whole), len("".join(links)), sum(each.numa_nodes is not None for each in matrices)


def _read_text(path: Path) -> str:
    data = bytearray()
    try:
        with path.open("rb") as opened:
            file = UserFile(opened, str(path))
            for block in file.blocks():
                data += block
                if len(data) > MOST_BYTES:
                    raise SpecprofError(
                        f"{path} holds over {MOST_BYTES // 2**20} MiB, which is too much for a "
                        "table of latencies. Give --link a file with the table alone."
                    )
    except OSError as error:
        raise SpecprofError(f"cannot read {path}: {error.strerror}. {HOW_TO_MAKE}") from None
    if file.is_cut:  # a table is small, so it is easily copied whole
        raise SpecprofError(f"{path} is a damaged gzip file. Copy it again.")
    return "\n".join(data.decode(errors="replace").splitlines())
