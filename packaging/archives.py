"""Archives whose bytes depend on nothing but their files and one date."""

import gzip
import io
import os
import stat
import subprocess
import tarfile
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

# Contents by relative path.
Files = dict[str, bytes]


def under(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": content for name, content in files.items()}


def read(folder: Path, pattern: str = "**/*") -> Files:
    found = sorted(it for it in folder.glob(pattern) if it.is_file())
    return {str(it.relative_to(folder)): it.read_bytes() for it in found}


def mode(name: str) -> int:
    """By name, because the modes in a checkout follow its owner's umask."""
    path = Path(name)
    runs = path.parent.name in ("bin", "scripts") or path.name in ("postinst", "prerm")
    return 0o755 if runs else 0o644


@dataclass(frozen=True)
class Archiver:
    epoch: int
    level: int

    def tar(self, path: Path, files: Files) -> None:
        with (
            path.open("wb") as raw,
            gzip.GzipFile("", "wb", self.level, raw, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w") as archive,
        ):
            for name, content in sorted(files.items()):
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode, entry.mtime = len(content), mode(name), self.epoch
                archive.addfile(entry, io.BytesIO(content))

    def zip(self, path: Path, files: Files) -> None:
        """Keeps the order of `files`, since a wheel ends with its metadata."""
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                entry = zipfile.ZipInfo(name, time.gmtime(self.epoch)[:6])
                entry.external_attr = (stat.S_IFREG | mode(name)) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED, self.level)

    def deb(self, path: Path, files: Files) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            for name, content in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
            for it in [root, *root.rglob("*")]:
                it.chmod(0o755 if it.is_dir() else mode(str(it.relative_to(root))))
                os.utime(it, (self.epoch, self.epoch))
            packing = ["-Zxz", f"-z{self.level}"] if self.level else ["-Znone"]
            subprocess.run(
                ["dpkg-deb", "--root-owner-group", *packing, "--build", root, path],
                env={"PATH": os.environ["PATH"], "SOURCE_DATE_EPOCH": str(self.epoch)},
                stdout=subprocess.DEVNULL,
                check=True,
            )
