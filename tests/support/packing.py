"""Compressed files and archives, made in memory."""

import bz2
import gzip
import importlib
import io
import lzma
import tarfile
import zipfile

from specprof.collectors.user_files import DECOMPRESSORS

zstd = importlib.import_module(DECOMPRESSORS["zst"])
CHECKED = {zstd.CompressionParameter.checksum_flag: 1}  # as the zstd program writes
PACKERS = {
    "plain": bytes,
    "gz": lambda data: gzip.compress(data, 1, mtime=0),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: zstd.compress(data, options=CHECKED),
    "bz2": lambda data: bz2.compress(data, 1),
}


def tar_of(files):
    with tarfile.open(fileobj=(saved := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return saved.getvalue()


def zip_of(files):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return saved.getvalue()
