"""Retrying calls to a service that is temporarily unavailable: S3, MLflow, Kubernetes or Kubeflow."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import tenacity

from uavseg.errors import UserError

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 600.0
SECONDS_BETWEEN_TRIES = 5.0

_enabled = ContextVar("retry_enabled", default=True)


class UnavailableError(UserError):
    """A failure that may pass by itself, such as a server that does not answer."""


class RetryTimeoutError(UnavailableError):
    """A service stayed unavailable for all of RETRY_SECONDS. An enclosing `retry` does not wait again."""


def is_retryable(http_status: int) -> bool:
    """Return whether a request that got this status may succeed if it is sent again."""
    return http_status >= 500 or http_status in (408, 429)


def retry(call: Callable[[], T]) -> T:
    """Return `call()`, repeating it while it raises UnavailableError, for up to RETRY_SECONDS."""
    if not _enabled.get():
        return call()
    first_failure = None

    def timed_out(state: tenacity.RetryCallState) -> bool:
        # Counted from the first failure, since the call may have worked for hours before it.
        nonlocal first_failure
        assert state.outcome and state.outcome_timestamp is not None
        if first_failure is None:
            first_failure = state.outcome_timestamp
            logger.warning(f"{state.outcome.exception()}\nTrying again for up to {RETRY_SECONDS:g} seconds.")
        return state.outcome_timestamp - first_failure > RETRY_SECONDS

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(UnavailableError)
        & tenacity.retry_if_not_exception_type(RetryTimeoutError),
        wait=tenacity.wait_fixed(SECONDS_BETWEEN_TRIES),
        stop=timed_out,
    )
    try:
        return retrying(call)
    except tenacity.RetryError as error:
        cause = error.last_attempt.exception()
        raise RetryTimeoutError(str(cause)) from cause


@contextmanager
def no_retry() -> Iterator[None]:
    """Make `retry` fail at once in this block and thread, for probes and for calls retried as a whole."""
    token = _enabled.set(False)
    try:
        yield
    finally:
        _enabled.reset(token)
