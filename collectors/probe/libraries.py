"""Loading specprof's compiled code from memory. It arrives with the probe's source."""

from __future__ import annotations

import _thread
import os
import re
from typing import TYPE_CHECKING

from specprof.collectors.probe.ring import MFD_CLOEXEC_AND_SEALING

if TYPE_CHECKING:
    from ctypes import CDLL

ELF_MACHINE_AT, ELF_MACHINES = 18, {"x86_64": b"\x3e\0", "aarch64": b"\xb7\0"}


class NotBuilt(Exception):
    """specprof was installed without a compiler."""


class NotLoaded(Exception):
    def __init__(self, why: str) -> None:
        super().__init__(f"the server cannot load specprof's C code: {why}")


def unpacked(packed_image: str | None) -> bytes:
    """There is none for a server that must not try to load it."""
    if packed_image is None:
        raise NotLoaded("its seccomp filter forbids memfd_create, or came too late to be checked")
    try:
        import binascii
        import zlib
    except ImportError:
        raise NotLoaded("its Python has no zlib") from None
    return zlib.decompress(binascii.a2b_base64(packed_image))


def loaded_library(name: str) -> CDLL | None:
    """One that the process has already. A second copy of CUPTI would crash it."""
    import ctypes

    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_NOW)
    except OSError:
        return None


def load_library(image: bytes) -> CDLL:
    """It stays for the life of the process, so a later attach finds it by its own name."""
    found = re.search(rb"libspecprof-\w+-\w+\.so", image)
    if found is None:
        raise NotBuilt
    try:
        import ctypes
    except ImportError:
        raise NotLoaded("its Python has no ctypes") from None
    if library := loaded_library(found[0].decode()):
        return library
    if not image.startswith(ELF_MACHINES.get(os.uname().machine, b""), ELF_MACHINE_AT):
        raise NotLoaded("that was built for another kind of processor")
    # Through libc, since conda's Python lacks os.memfd_create.
    fd = ctypes.CDLL(None, use_errno=True).memfd_create(found[0], MFD_CLOEXEC_AND_SEALING)
    if fd < 0:
        raise NotLoaded(f"it cannot create a file in memory ({os.strerror(ctypes.get_errno())})")
    try:
        _write_whole(fd, image)
        return _opened(_path_of(fd, found[0]))
    finally:
        os.close(fd)


def _write_whole(fd: int, image: bytes) -> None:
    """Half a library would be a SIGBUS. The probe's thread blocks the SIGXFSZ of a size limit."""
    try:
        if os.pwrite(fd, image, 0) < len(image):
            raise NotLoaded("its limit on the size of files, or on memory, is too low")
    except OSError as error:
        raise NotLoaded(f"it cannot write a file in memory ({error.strerror})") from None


def _path_of(fd: int, name: bytes) -> str:
    """One that no other library has had, since the loader answers a known path from memory.

    Descriptors and thread ids come round again, so steps that lead nowhere spell out the name.
    """
    import binascii

    spelling = f"{binascii.crc32(name):b}".replace("0", "/").replace("1", "./")
    return f"/proc/self/task/{_thread.get_native_id()}/fd/{spelling}{fd}"


def _opened(path: str) -> CDLL:
    import ctypes

    if not os.path.exists(path):
        raise NotLoaded("it has no /proc of its own")
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        said = str(error).removeprefix(f"{path}: ")
        raise NotLoaded(f"the dynamic loader refused it ({said})") from None
