"""Limit the threads of numerical libraries."""

from importlib import import_module

from threadpoolctl import threadpool_limits


def one_thread(user_api: str | None = None) -> threadpool_limits:
    """A context in which BLAS and OpenMP use one thread, or only BLAS if `user_api` is "blas"."""
    # Only loaded libraries are limited, and SciPy loads its own BLAS on first use.
    import_module("scipy.linalg")
    return threadpool_limits(1, user_api)
