from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("fleet_rig")

from fleet_rig import DATABASES, FLEET, Admin, Database, Fleet, Postgres  # noqa: E402
from scratch_home import PROGRAMS, home_in, scratch_folder  # noqa: E402


@pytest.fixture(scope="session")
def new_home():
    """Gives a context manager that makes a `Home`, and then stops its daemon."""
    with scratch_folder(*PROGRAMS, FLEET) as scratch:
        yield lambda keep=False: home_in(scratch, keep)


@pytest.fixture(scope="session")
def postgres(new_home):
    with new_home() as home:
        cluster = Postgres(home)
        yield cluster
        cluster.stop()


@pytest.fixture(scope="session")
def new_database(request):
    """Gives a function from one of `DATABASES` to a `Database`."""
    return lambda kind: Database(
        request.getfixturevalue("postgres") if kind == "postgres" else None
    )


@pytest.fixture(params=DATABASES)
def database(request, new_database):
    """For one alone: `@pytest.mark.parametrize("database", ["sqlite"], indirect=True)`."""
    database = new_database(request.param)
    yield database
    database.drop()


@pytest.fixture
def admin(new_home):
    with new_home() as home:
        yield Admin(home)


@pytest.fixture
def new_fleet(admin, database):
    """Gives a function from the flags of `init` to a `Fleet` with no server yet."""
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(closing(Fleet(admin, database, *flags)))


@pytest.fixture
def fleet(new_fleet):
    """A fleet that trusts the admin's key, with one server and no pack."""
    fleet = new_fleet()
    fleet.serve()
    return fleet


@pytest.fixture(scope="module", params=DATABASES)
def shared_fleet(request, new_home, new_database):
    """One such fleet for those of a file's tests that do not disturb each other."""
    database = new_database(request.param)
    with new_home() as home, closing(Fleet(Admin(home), database)) as fleet:
        fleet.serve()
        yield fleet
    database.drop()


@pytest.fixture
def new_laptop(new_home):
    """Gives a function that makes a `Home`, which lasts for the test."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(new_home())


@pytest.fixture
def laptop(new_laptop):
    """A `Home` that is not enrolled yet: see `Fleet.enroll`."""
    return new_laptop()
