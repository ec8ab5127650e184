import subprocess

import pytest

pytest.register_assert_rewrite("release_rig")

from release_rig import Release, new_key  # noqa: E402
from scratch_home import PROGRAMS, home_in, scratch_folder  # noqa: E402


@pytest.fixture(scope="session")
def release():
    with scratch_folder(*PROGRAMS, "palisade-fleet") as scratch:
        subprocess.run(["strip", *scratch.iterdir()], check=True)
        release = Release(scratch / "release", scratch, new_key(scratch / "key"))
        built = release.build()
        assert built.returncode == 0, built.stderr
        yield release


@pytest.fixture
def home(release):
    with home_in(release.binaries) as home:
        yield home
