import pytest

pytest.register_assert_rewrite("sdk_rig")

from scratch_home import PROGRAMS, home_in, scratch_folder  # noqa: E402
from sdk_rig import Agents, install  # noqa: E402


@pytest.fixture(scope="session")
def scratch():
    with scratch_folder(*PROGRAMS) as scratch:
        install(scratch / "site")
        yield scratch


@pytest.fixture
def home(scratch):
    with home_in(scratch) as home:
        home.palisade("daemon", "start", check=True)
        yield home


@pytest.fixture
def agents(home, scratch):
    return Agents(home, scratch / "site")
