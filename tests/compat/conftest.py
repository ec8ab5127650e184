import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "fleet"))
pytest.register_assert_rewrite("fleet_rig", "snapshots")

from fleet_rig import FLEET  # noqa: E402
from scratch_home import PROGRAMS, home_in, scratch_folder  # noqa: E402


@pytest.fixture(scope="session")
def scratch():
    with scratch_folder(*PROGRAMS, FLEET) as folder:
        yield folder


@pytest.fixture
def home(scratch):
    with home_in(scratch) as home:
        yield home
