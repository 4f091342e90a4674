"""What a caller is told when a request fails, over REST or gRPC."""

import logging

from kserve.errors import ModelNotFound
from starlette.requests import ClientDisconnect

from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError
from uavseg_serving.server.admission import AbandonedError, OverloadedError

logger = logging.getLogger(__name__)

CALLER_GONE = 499


def describe(error: Exception) -> tuple[int, str]:
    """An HTTP status and a message. The predictor's own faults go to the log, not to the caller."""
    answer = _answer_to(error)
    # The traceback holds the body and the pixels, in a cycle that Python would seldom collect.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return answer


def _answer_to(error: Exception) -> tuple[int, str]:
    match error:
        case TooLargeError():
            return 413, str(error)
        case UserError():
            return 400, str(error)
        case ModelNotFound():
            return 404, error.reason
        case OverloadedError():
            return 429, str(error)
        case TimeoutError():
            return 408, "The upload stalled. Send it again."
        case AbandonedError() | ClientDisconnect():
            return CALLER_GONE, "The caller has gone."
    logger.error("A request failed.", exc_info=error)
    return 500, "The predictor failed. Its log has the cause."
