"""The connection to S3, with its retries. The standard AWS variables choose the store and the credentials."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from uavseg.errors import UserError
from uavseg.extras import explain_missing_extras
from uavseg.resources import in_pod
from uavseg.retry import UnavailableError, is_retryable, retry

T = TypeVar("T")

CONNECTIONS = 16
ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "MLFLOW_S3_ENDPOINT_URL")


@dataclass
class _Connection:
    client: Any
    has_answered: bool = False


def request(uri: str, call: Callable[[Any], T]) -> T:
    """Return `call(client)` for a boto3 client, retrying through an outage. Errors name `uri`.

    Outside a pod, a store that has never answered is not waited for: its address is probably mistyped.
    """
    connection = _connect(uri)

    def attempt() -> T:
        with explain_s3_errors(uri):
            result = call(connection.client)
        connection.has_answered = True
        return result

    return retry(attempt) if connection.has_answered or in_pod() else attempt()


@contextmanager
def explain_s3_errors(uri: str) -> Iterator[None]:
    """Turn boto3's errors in the block into UserErrors about `uri`. boto3 need not be installed."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("boto3.", "botocore.")):
            raise
        raise _user_error(uri, error) from error


def _connect(uri: str) -> _Connection:
    variables = frozenset(item for item in os.environ.items() if item[0].startswith(("AWS_", "MLFLOW_S3_")))
    try:
        with explain_s3_errors(uri), explain_missing_extras():
            return _cached_connection(os.getpid(), variables)
    except ValueError as error:
        raise UserError(f"Cannot reach {uri}. Write AWS_ENDPOINT_URL as https://HOST[:PORT].") from error


@lru_cache(maxsize=4)
def _cached_connection(process: int, variables: frozenset[tuple[str, str]]) -> _Connection:
    """Making a client takes longer than most requests. Threads can share one, and forked processes cannot."""
    import boto3
    from botocore.config import Config

    config = Config(
        max_pool_connections=CONNECTIONS,
        connect_timeout=10,
        retries={"mode": "standard"},
        # Several S3-compatible stores mistake checksum trailers for content.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    # MLflow's users often name their store only in its variable.
    endpoints = (os.environ.get(name) for name in ENDPOINT_VARIABLES)
    return _Connection(
        boto3.Session().client("s3", endpoint_url=next(filter(None, endpoints), None), config=config)
    )


def _user_error(uri: str, error: Exception) -> UserError:
    from boto3.exceptions import S3UploadFailedError
    from botocore import exceptions

    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return UserError(
            f"There are no credentials for {uri}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    cause = error.__context__ if isinstance(error, S3UploadFailedError) else error
    if isinstance(cause, exceptions.ClientError):
        retryable = is_retryable(cause.response["ResponseMetadata"]["HTTPStatusCode"])
    else:
        broken = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
        retryable = isinstance(cause, broken)
    return (UnavailableError if retryable else UserError)(
        f"Cannot reach {uri}: {error}. Check the address, AWS_ENDPOINT_URL and the credentials."
    )
