"""A release made from the built binaries, and each way that a user installs it."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scratch_home import Done, Home

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("PALISADE_TOOLS", f"/var/tmp/palisade-tools-{os.geteuid()}"))


def new_key(path: Path) -> Path:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    path.with_suffix(".pub").chmod(0o644)
    return path


@dataclass(frozen=True)
class Release:
    folder: Path
    binaries: Path
    key: Path

    def build(self, checkout: Path = ROOT, **options: Any) -> Done:
        words: list[str | Path] = [checkout / "packaging/build.py", "--level", "0"]
        words += ["--bin", self.binaries, "--out", self.folder, "--key", self.key]
        return subprocess.run(words, capture_output=True, text=True, **{"umask": 0o022, **options})

    def file(self, pattern: str) -> Path:
        (found,) = self.folder.glob(pattern)
        return found

    def install_script(self, home: Home, *words: str | Path, **options: Any) -> Done:
        """Later words override earlier ones."""
        usual: list[str | Path] = ["--from", self.folder, "--key", self.key.with_suffix(".pub")]
        return home.run("sh", self.file("install.sh"), *usual, *words, **options)


def dpkg(home: Home, *words: str | Path) -> Path:
    """Runs dpkg as the home's user, on a root folder in that home."""
    root = home.mkdir("~/root")
    home.mkdir(root / "var/lib/dpkg")
    force = "--force-not-root,script-chrootless,bad-path,depends,unsafe-io"
    home.run("dpkg", f"--root={root}", "--log=/dev/null", force, *words, check=True)
    return root


# Each of these gives the folder that then holds the two commands.


def by_script(release: Release, home: Home) -> Path:
    release.install_script(home, check=True)
    return home.file("~/.local/bin")


def by_dpkg(release: Release, home: Home) -> Path:
    return dpkg(home, "--install", release.file("palisade_*.deb")) / "usr/bin"


def by_pip(release: Release, home: Home) -> Path:
    python, venv = TOOLS / "venv/bin/python", home.file("~/venv")
    home.run(python, "-m", "venv", "--without-pip", venv, check=True)
    words = ["--python", str(venv), "install", "--no-index", "--disable-pip-version-check"]
    home.run(python, "-m", "pip", *words, release.file("*.whl"), check=True)
    return venv / "bin"


def by_npm(release: Release, home: Home) -> Path:
    prefix = home.file("~/npm")
    words = ["install", "--global", "--offline", "--ignore-scripts", f"--prefix={prefix}"]
    home.run("npm", *words, release.file("*.tgz"), env={"PATH": os.environ["PATH"]}, check=True)
    return prefix / "bin"


INSTALLERS: dict[str, Callable[[Release, Home], Path]] = {
    "script": by_script,
    "dpkg": by_dpkg,
    "pip": by_pip,
    "npm": by_npm,
}
