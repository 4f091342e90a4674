"""Admission control: requests are accepted only while there is room, which bounds the memory."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from uavseg_serving.server.limits import BYTES_IN_PROGRESS, LOGIT_BYTES_IN_PROGRESS, PIXELS_IN_PROGRESS


class OverloadedError(Exception):
    """The predictor is full. The same request can succeed later."""


class RequestCancelledError(Exception):
    """The caller has disconnected."""


@dataclass(frozen=True)
class Reservation:
    """The resources that one request holds, and whether its caller has disconnected."""

    held: Counter[str] = field(default_factory=Counter)
    cancelled: threading.Event = field(default_factory=threading.Event)


class Admission:
    """Counts the requests, body bytes, pixels and bytes of logits in progress against their limits."""

    def __init__(self, max_requests: int) -> None:
        self._capacity = {
            "requests": max_requests,
            "bytes": BYTES_IN_PROGRESS,
            "pixels": PIXELS_IN_PROGRESS,
            "logits": LOGIT_BYTES_IN_PROGRESS,
        }
        self._lock = threading.Lock()
        self.used: Counter[str] = Counter()

    def reserve(self, reservation: Reservation, resource: str, amount: int) -> None:
        """Raise a request's share of `resource` to `amount`. A request that is alone always fits."""
        with self._lock:
            others, amount = (
                self.used[resource] - reservation.held[resource],
                max(amount, reservation.held[resource]),
            )
            if others and others + amount > self._capacity[resource]:
                raise OverloadedError(f"The predictor has no room for more {resource}. Try again shortly.")
            self.used[resource], reservation.held[resource] = others + amount, amount

    @contextmanager
    def admit(self) -> Iterator[Reservation]:
        """Accept a request or raise OverloadedError, and release all that it holds when the block ends."""
        reservation = Reservation()
        self.reserve(reservation, "requests", 1)
        try:
            yield reservation
        finally:
            with self._lock:
                self.used.subtract(reservation.held)
