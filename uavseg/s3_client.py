"""The connection to the object store. The standard AWS variables choose it and the credentials."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from uavseg.errors import UserError
from uavseg.extras import naming_extras
from uavseg.outages import UnavailableError, may_pass

CONNECTIONS = 16


@lru_cache(maxsize=4)
def _client(process: int, variables: frozenset[tuple[str, str]]) -> Any:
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
    return boto3.Session().client("s3", config=config)


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a boto3 client. Its errors inside the block become UserErrors about `address`."""
    with explaining(address):
        try:
            with naming_extras():
                client = _client(
                    os.getpid(), frozenset(item for item in os.environ.items() if "AWS_" in item[0])
                )
        except ValueError as error:
            raise UserError(
                f"Cannot reach {address}. Write AWS_ENDPOINT_URL as https://HOST[:PORT]."
            ) from error
        yield client


@contextmanager
def explaining(place: str) -> Iterator[None]:
    """boto3's errors inside the block become UserErrors about `place`. boto3 need not be installed."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("boto3.", "botocore.")):
            raise
        raise _explained(place, error) from error


def _explained(place: str, error: Exception) -> UserError:
    from boto3.exceptions import S3UploadFailedError
    from botocore import exceptions

    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return UserError(
            f"There are no credentials for {place}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    cause = error.__context__ if isinstance(error, S3UploadFailedError) else error
    if isinstance(cause, exceptions.ClientError):
        passing = may_pass(cause.response["ResponseMetadata"]["HTTPStatusCode"])
    else:
        broken = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
        passing = isinstance(cause, broken)
    return (UnavailableError if passing else UserError)(
        f"Cannot reach {place}: {error}. Check the address, AWS_ENDPOINT_URL and the credentials."
    )
