"""Reading the file of `--link`: linkbench, nccl-tests or `nvidia-smi topo -m`, saved or pasted."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from specprof.collectors import file_kinds
from specprof.collectors.link_tables import linkbench, nccl_tests
from specprof.collectors.link_tables.topology import topologies
from specprof.collectors.logs.scanning.repair import readable_forms
from specprof.collectors.user_files import cut_or_damaged, open_user_file
from specprof.errors import SpecprofError
from specprof.model.link import LinkTable, Topology

MOST_BYTES = 16 * 2**20
HOW_TO_MAKE = (
    "Make one with `specprof linkbench -o FILE`, or save the output of nccl-tests' "
    "`all_reduce_perf -b 1K -e 16M -f 2 -g GPUS`."
)
OWN_KINDS = (file_kinds.LINK_TABLE, file_kinds.TOPOLOGY, file_kinds.LOG)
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
    saved, kind = _read_text(path)
    texts = readable_forms(saved)[::-1]
    text = texts[0]
    found = max(map(_tables, texts), key=_rows_of)
    matrices = max(map(topologies, texts), key=_links_of)
    if _usable(found) or (matrices and not found):
        return _usable(found), matrices
    if not found and kind and kind not in OWN_KINDS and linkbench.JSON_KEY not in text:
        raise _other_kind(path, kind)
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


def _read_text(path: Path) -> tuple[str, file_kinds.Kind | None]:
    text = ""
    with open_user_file(path) as file:
        if not file.is_text and (kind := file.kind()):
            raise _other_kind(path, kind)
        for block in file.blocks():
            text += block
            if len(text) > MOST_BYTES:
                raise SpecprofError(
                    f"{path} holds over {MOST_BYTES // 2**20} MiB, which is too much for a "
                    "table of latencies. Give --link a file with the table alone."
                )
    if file.is_cut:  # a table is small, so it is easily copied whole
        raise cut_or_damaged(file.name)
    return "\n".join(text.splitlines()), file.kind()


def _other_kind(path: Path, kind: file_kinds.Kind) -> SpecprofError:
    return SpecprofError(
        f"{kind.message(str(path))} --link takes a table of latencies. {HOW_TO_MAKE}"
    )
