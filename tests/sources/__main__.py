"""Check that a release has every name, argument and field that its adapter relies on."""

import argparse
import importlib
import sys
from pathlib import Path

from packaging.version import Version

from tests.rigs.base import RigError
from tests.sources.fetch import published_source
from tests.sources.needs import check
from tests.sources.reader import Source


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.sources", description=__doc__)
    parser.add_argument("engine", choices=("vllm", "sglang"))
    parser.add_argument("version", type=Version)
    parser.add_argument("--folder", type=Path, help="the package's folder; default: download it")
    args = parser.parse_args()
    version = str(args.version)
    try:
        folder = args.folder or published_source(args.engine, version)
    except RigError as error:
        parser.error(str(error))
    if not (folder / "__init__.py").is_file():
        parser.error(f"{folder} has no __init__.py. Name the folder `{args.engine}` itself.")
    needs = importlib.import_module(f"tests.sources.{args.engine}").NEEDS
    count, unmet = check(needs, Source(args.engine, folder), version)
    for line in unmet:
        print(f"missing in {line}")
    print(f"{args.engine} {version}: {count - len(unmet)} of {count} checks pass")
    sys.exit(bool(unmet))


if __name__ == "__main__":
    main()
