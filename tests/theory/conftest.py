import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """On a busy machine, threads make the algebra of small matrices many times slower."""
    with threadpool_limits(1):
        yield
