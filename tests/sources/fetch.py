"""A release's published Python source, downloaded once. Nothing in it is built or run."""

import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from unearth import PackageFinder

from tests.rigs.base import CACHE, RigError, put_in_cache


def published_source(package: str, version: str) -> Path:
    """The folder of the package's modules."""
    folder = CACHE / "sources" / f"{package}-{version}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as name:
            work = Path(name)
            for path, text in _modules(_download(package, version, work), package):
                file = work / "modules" / path
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(text)
            if not (work / "modules/__init__.py").exists():
                raise RigError(
                    f"the archive of {package} {version} holds no source; give a folder."
                )
            put_in_cache(work / "modules", folder)
    return folder


def _download(package: str, version: str, folder: Path) -> Path:
    finder = PackageFinder(ignore_compatibility=True)
    links = [match.link for match in finder.find_matches(f"{package}=={version}", True, True)]
    if not links:
        raise RigError(f"{package} {version} is not published.")
    link = min(links, key=lambda link: link.is_wheel)  # wheels carry hundreds of MB of kernels
    archive = folder / link.filename
    with finder.session.get_stream(link.url_without_fragment) as reply, archive.open("wb") as file:
        reply.raise_for_status()
        file.writelines(reply.iter_bytes(2**20))
    return archive


def _modules(archive: Path, package: str) -> Iterator[tuple[PurePosixPath, bytes]]:
    def inside(name: str, depth: int) -> PurePosixPath | None:
        parts = PurePosixPath(name).parts[depth:]
        is_module = parts[:1] == (package,) and name.endswith(".py") and ".." not in parts
        return PurePosixPath(*parts[1:]) if is_module else None

    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as wheel:
            for name in wheel.namelist():
                if path := inside(name, 0):
                    yield path, wheel.read(name)
    else:
        with tarfile.open(archive) as sdist:
            for member in sdist:
                if member.isfile() and (path := inside(member.name, 1)):
                    yield path, sdist.extractfile(member).read()
