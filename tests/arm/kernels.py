"""The guest's kernels, each with the initial file system that finds its disks."""

import lzma
import re
import shutil
import struct
import subprocess
from pathlib import Path

from tests.arm import debian
from tests.arm.system import HOME
from tests.rigs.base import Step

# By page size: the suite and package. The older kernel is close to those of Grace machines, and
# the newer one has SME.
PACKAGED = {"4k": ("sid", "linux-image-arm64"), "16k": ("trixie", "linux-image-arm64-16k")}
MODULES = ("virtio_mmio", "virtio_blk", "crc32c_generic", "ext4")
INIT = """\
#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /new
/busybox mount -t ext4 /dev/vdb /new/checkout
/busybox mount -t devtmpfs dev /new/dev
/busybox mount -t proc proc /new/proc
/busybox mount -t sysfs sys /new/sys
exec /busybox switch_root /new /bin/sh /checkout/job
"""


def folder_of(pages):
    return HOME / f"kernel-{pages}"


def step(pages):
    folder = folder_of(pages)
    return Step("kernel", folder, [*PACKAGED[pages], *MODULES, INIT], lambda: _build(pages, folder))


def _build(pages, folder):
    root = folder / "root"
    suite, package = PACKAGED[pages]
    debian.unpack(suite, [package, "busybox-static"], root)
    image = next(path for path in root.rglob("vmlinuz*") if not path.is_symlink())
    (folder / "Image").write_bytes(_without_efi_wrapper(image.read_bytes()))
    _write_initrd(root, folder)
    shutil.rmtree(root)


def _without_efi_wrapper(image):
    """Older releases of QEMU cannot unpack a self-decompressing kernel."""
    magic, offset, size, compression = struct.unpack_from("<4x4sII8x8s", image)
    if magic != b"zimg":
        return image
    program = compression.rstrip(b"\0").decode().removesuffix("22")
    return subprocess.check_output([program, "-d"], input=image[offset : offset + size])


def _write_initrd(root, folder):
    tree = root / "initrd"
    for name in ("modules", "dev", "new"):
        (tree / name).mkdir(parents=True)
    shutil.copy(root / "usr/bin/busybox", tree)
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    files = {p.name.split(".")[0].replace("-", "_"): p for p in root.rglob("*.ko.xz")}
    for at, code in enumerate(_with_dependencies(MODULES, files).values()):
        (tree / f"modules/{at:02}.ko").write_bytes(code)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    packing = ["cpio", "--quiet", "--create", "--format=newc"]
    Path(folder, "initrd").write_bytes(
        subprocess.check_output(packing, input=names.encode(), cwd=tree)
    )


def _with_dependencies(names, files):
    """In the order of loading. A module without a file is built in."""
    modules = {}
    for name in filter(files.__contains__, names):
        code = lzma.decompress(files[name].read_bytes())
        needed = re.search(rb"depends=([\w,-]*)\0", code)[1].decode().replace("-", "_")
        modules |= _with_dependencies(needed.split(","), files) | {name: code}
    return modules
