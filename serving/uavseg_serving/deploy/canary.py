"""Judging a canary by its errors and its latency, as Prometheus has them."""

import logging
from datetime import UTC, datetime
from typing import Self

import requests

from uavseg.errors import UserError
from uavseg.storage.documents import Record
from uavseg_serving.deploy.settings import DeploySettings

logger = logging.getLogger(__name__)

WINDOW_SECONDS = 600
SLOW_SHARE = 0.05
"""The share of results that may take longer than a limit on the 95th percentile."""
# The verdict is asked for every few seconds, so without these chance would end a healthy canary.
MIN_REQUESTS, MIN_FAILURES = 20, 3
# The time that a pod gets to start and be scraped.
FIRST_SCRAPE_SECONDS = 300
TIMEOUT_SECONDS = 10


class CanaryLimits(Record):
    """A canary's limits, and where and since when its metrics are to be read."""

    model: str
    """The registered model that the canary is a version of."""
    prometheus_url: str
    max_errors: float | None = None
    max_seconds: float | None = None
    since: datetime

    @classmethod
    def of(cls, model: str, settings: DeploySettings) -> Self | None:
        """Return the limits that the settings give, counting from now."""
        if not (settings.has_canary_limits and settings.prometheus_url):
            return None
        return cls(
            model=model,
            prometheus_url=settings.prometheus_url,
            max_errors=settings.canary_max_errors,
            max_seconds=settings.canary_max_seconds,
            since=datetime.now(UTC),
        )


def _query(prometheus_url: str, expression: str, label: str) -> dict[str, float]:
    """Return the sum of an expression for each value of a label."""
    try:
        reply = requests.get(
            f"{prometheus_url.rstrip('/')}/api/v1/query",
            {"query": f"sum by ({label}) ({expression})"},
            timeout=TIMEOUT_SECONDS,
        )
        reply.raise_for_status()
        return {each["metric"][label]: float(each["value"][1]) for each in reply.json()["data"]["result"]}
    except (requests.RequestException, KeyError) as error:
        # The error's own text holds the query, and so would make a new event of every poll.
        cause = f"{prometheus_url} answers no query ({type(error).__name__})"
        raise UserError(f"The canary is not judged: {cause}. Check prometheus_url.") from error


def require_scraped(prometheus_url: str, namespace: str, endpoint: str, inside: bool) -> None:
    """Refuse limits that could never be judged. `inside` says that this process runs in the cluster."""
    series = f'uavseg_model_info{{namespace="{namespace}",model="{endpoint}"}}'
    try:
        versions = _query(prometheus_url, f"last_over_time({series}[{WINDOW_SECONDS}s])", "version")
    except UserError:
        if inside:
            raise
        # The address is for the reconciler, and need not work outside the cluster.
        logger.warning(
            f"{prometheus_url} does not answer here, so it is unknown whether it scrapes {endpoint}. If the "
            "reconciler cannot judge the canary, it gives the InferenceService a warning event."
        )
        return
    if not versions:
        raise UserError(
            f"Prometheus has no recent {series}, so the canary would not be judged. Have it scrape the pods; "
            "the PodMonitor may lack its `release` label. If the endpoint is scaled to zero, call it first."
        )


def _exceeds(failures: float, total: float, share: float) -> bool:
    return total >= MIN_REQUESTS and failures >= MIN_FAILURES and failures > share * total


def judge(limits: CanaryLimits, namespace: str, endpoint: str, version: int) -> str | None:
    """Return how a version breaks its limits, if it does. Raise if Prometheus cannot tell."""
    age = (datetime.now(UTC) - limits.since).total_seconds()
    # An earlier canary of this version must not count.
    seconds = int(min(WINDOW_SECONDS, max(1, age)))
    series = f'{{namespace="{namespace}",model="{endpoint}",version="{version}"}}'
    answers = _query(limits.prometheus_url, f"increase(uavseg_requests_total{series}[{seconds}s])", "code")
    if not answers and age > FIRST_SCRAPE_SECONDS:
        raise UserError(
            f"The canary is not judged: Prometheus has no recent uavseg_requests_total{series}. Unless its "
            "pods are scaled to zero, have it scrape them and add their namespace as a label."
        )
    # Callers' own mistakes say nothing of the model, and must not dilute its errors.
    errors = sum(count for code, count in answers.items() if code.startswith("5"))
    total = errors + answers.get("200", 0)
    if limits.max_errors is not None and _exceeds(errors, total, limits.max_errors):
        return (
            f"{errors / total:.1%} of its {total:.0f} answers in {seconds} s were server errors, and "
            f"canary_max_errors is {limits.max_errors:g}."
        )
    if limits.max_seconds is not None:
        found = _query(
            limits.prometheus_url, f"increase(uavseg_request_seconds_bucket{series}[{seconds}s])", "le"
        )
        # Prometheus 2 and 3 spell the bounds differently.
        within = {float(bound): count for bound, count in found.items()}
        total = within.get(float("inf"), 0)
        if _exceeds(slow := total - within.get(limits.max_seconds, total), total, SLOW_SHARE):
            return (
                f"{slow / total:.1%} of its {total:.0f} results in {seconds} s took longer than "
                f"canary_max_seconds={limits.max_seconds:g}, and {SLOW_SHARE:.0%} may."
            )
    return None
