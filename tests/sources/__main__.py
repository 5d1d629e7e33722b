"""Check that a release has all that its adapter relies on, and all that the advice names."""

import argparse
import importlib
import sys
from pathlib import Path

from packaging.version import Version

from tests.rigs.base import RigError
from tests.sources import advice_definitions
from tests.sources.advice import check_advice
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
    source = Source(args.engine, folder)
    count, unmet = check(needs, source, version)
    for line in unmet:
        print(f"missing in {line}")
    print(f"{args.engine} {version}: {count - len(unmet)} of {count} checks pass")
    defined = getattr(advice_definitions, args.engine)(source)
    rows, lacking = check_advice(args.engine, args.version.base_version, defined)
    for name in lacking:
        print(f"missing, but named by the advice: {name}")
    print(f"{args.engine} {version}: {len(lacking)} names missing in {rows} rows of advice")
    sys.exit(bool(unmet or lacking))


if __name__ == "__main__":
    main()
