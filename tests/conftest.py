import itertools
import shutil

import pytest

import builder

pytest.register_assert_rewrite("command")


@pytest.fixture
def record(tmp_path):
    """builder.record, into a new temporary directory each time."""
    numbers = itertools.count()
    return lambda scenario, protocol, **settings: builder.record(
        scenario, protocol, tmp_path / str(next(numbers)), **settings)


@pytest.fixture(params=["fast", "reference"])
def engine(request):
    return request.param


@pytest.fixture
def needs_perf():
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
