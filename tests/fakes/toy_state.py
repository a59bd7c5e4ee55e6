"""State that `compare` cannot find, so that tests can hide an array or watch the calls."""

from contextvars import ContextVar


def hidden(*values):
    """A function that returns a list of the values, which no search can follow it to."""
    return ContextVar("hidden", default=list(values)).get  # noqa: B039
