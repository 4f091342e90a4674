import time

import pytest

from uavseg import retry as retries
from uavseg.errors import UserError
from uavseg.retry import UnavailableError, no_retry, retry


@pytest.fixture
def slept(monkeypatch):
    """The seconds of each sleep, on a clock that only sleeping moves."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(seconds))
    return seconds


def failing(times, error=UnavailableError, before=lambda: None):
    calls = []

    def call():
        before()
        calls.append(1)
        if len(calls) <= times:
            raise error("away")
        return len(calls)

    return call


def test_a_call_is_repeated_until_the_service_is_back_with_one_warning(slept, capsys):
    assert retry(failing(3)) == 4
    assert capsys.readouterr().err.count("Warning: away") == 1


def test_nested_retries_wait_once_and_for_over_two_minutes(slept):
    call = failing(10**6)
    with pytest.raises(UserError, match="away"):
        retry(lambda: retry(call))
    assert 120 < sum(slept) < 2 * retries.RETRY_SECONDS


def test_the_wait_counts_from_the_first_failure_of_a_long_call(slept):
    assert retry(failing(1, before=lambda: slept.append(3600))) == 2


def test_a_users_mistake_and_a_probe_are_not_retried(slept):
    with pytest.raises(UserError):
        retry(failing(1, UserError))
    with no_retry(), pytest.raises(UnavailableError):
        retry(failing(1))
    assert not slept
