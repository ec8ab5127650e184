import pytest

pytest.register_assert_rewrite("scratch_home", "stress_rig", "soak_agents")

from scratch_home import PROGRAMS, home_in, scratch_folder  # noqa: E402


@pytest.fixture(scope="session")
def new_home():
    """Gives a context manager that makes a `Home`, and then stops its daemon."""
    with scratch_folder(*PROGRAMS) as scratch:
        yield lambda: home_in(scratch)


@pytest.fixture
def home(new_home):
    with new_home() as home:
        yield home
