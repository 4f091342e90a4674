"""Work is taken on only while there is room for it, so memory has a bound whatever callers send."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from uavseg_serving.server.limits import BYTES_IN_PROGRESS, PIXELS_IN_PROGRESS


class OverloadedError(Exception):
    """The same request can succeed later."""


class AbandonedError(Exception):
    """The caller has gone."""


@dataclass(frozen=True)
class Ticket:
    """What one request holds."""

    held: Counter[str] = field(default_factory=Counter)
    abandoned: threading.Event = field(default_factory=threading.Event)


class Admission:
    def __init__(self, max_requests: int) -> None:
        self._room = {"requests": max_requests, "bytes": BYTES_IN_PROGRESS, "pixels": PIXELS_IN_PROGRESS}
        self._lock = threading.Lock()
        self.used: Counter[str] = Counter()

    def hold(self, ticket: Ticket, resource: str, amount: int) -> None:
        """Raise the ticket's share to `amount`. A request that is alone always fits."""
        with self._lock:
            others, amount = self.used[resource] - ticket.held[resource], max(amount, ticket.held[resource])
            if others and others + amount > self._room[resource]:
                raise OverloadedError(f"The predictor has no room for more {resource}. Try again shortly.")
            self.used[resource], ticket.held[resource] = others + amount, amount

    @contextmanager
    def ticket(self) -> Iterator[Ticket]:
        ticket = Ticket()
        self.hold(ticket, "requests", 1)
        try:
            yield ticket
        finally:
            with self._lock:
                self.used.subtract(ticket.held)
