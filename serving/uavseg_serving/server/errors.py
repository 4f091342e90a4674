"""What a caller is told when a request fails, over REST or gRPC."""

import logging

from kserve.errors import ModelNotFound
from starlette.requests import ClientDisconnect

from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError
from uavseg.remedies import reword
from uavseg_serving.server.access import TOKEN_NEEDED, UnauthorisedError
from uavseg_serving.server.admission import OverloadedError, RequestCancelledError

logger = logging.getLogger(__name__)

CLIENT_CLOSED_REQUEST = 499


def error_status(error: Exception) -> tuple[int, str]:
    """Return an HTTP status and a message. The predictor's own faults go to the log, not to the caller."""
    answer = _classify(error)
    # The traceback holds the body and the pixels, in a cycle that Python would seldom collect.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return answer


def in_request_terms(text: str) -> str:
    """Reword a message's remedies for a caller of the predictor."""
    return reword(text, lambda key, value: f"the parameter {key}={value}", {})


def _classify(error: Exception) -> tuple[int, str]:
    match error:
        case TooLargeError():
            return 413, in_request_terms(str(error))
        case UserError():
            return 400, in_request_terms(str(error))
        case UnauthorisedError():
            return 401, TOKEN_NEEDED
        case ModelNotFound():
            return 404, error.reason
        case OverloadedError():
            return 429, str(error)
        case TimeoutError():
            return 408, "The upload stalled or was too slow. Send it again."
        case RequestCancelledError() | ClientDisconnect():
            return CLIENT_CLOSED_REQUEST, "The caller has gone."
    logger.error("A request failed.", exc_info=error)
    return 500, "The predictor failed. Its log has the cause."
