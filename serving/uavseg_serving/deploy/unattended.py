"""The deploy of a training pipeline, which a schedule repeats while nobody watches.

It creates a missing endpoint. An existing one belongs to whoever last changed it, so its canary, its pin and
its settings stay. Either way, the endpoint must answer a prediction.
"""

import logging
from contextlib import suppress

from uavseg.errors import UserError
from uavseg.registry.history import sync_history
from uavseg.registry.lookup import resolve, resolve_champion
from uavseg.registry.names import CHAMPION, ResolvedVersion, as_address
from uavseg.retry import UnavailableError
from uavseg.settings import NONE
from uavseg_serving.deploy import rollout, run
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.endpoint import Endpoint, endpoint_name, find_endpoint, get_endpoint, version_key
from uavseg_serving.deploy.live_settings import differing_settings
from uavseg_serving.deploy.manifest import token_secret
from uavseg_serving.deploy.results import DeployResult
from uavseg_serving.deploy.settings import DeploySettings
from uavseg_serving.deploy.versions import check_version, require_mlflow_server

logger = logging.getLogger(__name__)

BY_HAND = "the `deploy` pipeline or `uavseg deploy`"


def _find(cluster: Cluster, model_name: str, settings: DeploySettings) -> Endpoint | None:
    """Return the model's endpoint if it exists, and refuse settings that need a person."""
    settings.require_test_call()
    if settings.canary_percent:
        raise UserError(f"A training pipeline starts no canary. Give canary_percent to {BY_HAND}.")
    live = find_endpoint(cluster, settings.name or endpoint_name(model_name))
    if not live or "deletionTimestamp" in live.service["metadata"]:
        return None
    # A note would not do: the run would succeed, and leave open what was meant to be closed.
    if settings.token_secret and not token_secret(live.stable_release.predictor):
        raise UserError(f"{live.name} exists, and asks for no token. Give token_secret to {BY_HAND} first.")
    return live


def _note_what_stays(live: Endpoint, model_name: str, settings: DeploySettings) -> tuple[str, ...]:
    """Log and return each way in which the endpoint differs from one that this run would create."""
    notes, follows = [], live.release.follows
    if follows != as_address(model_name, CHAMPION):
        serves = f"follows {follows}" if follows else f"is pinned to {live.stable_address}"
        notes.append(f"{live.name} {serves}. To serve the champion, give {model_name} to {BY_HAND}.")
    if live.is_canary:
        notes.append(f"{live.name} has a canary of version {live.template.version}.")
    if differing := differing_settings(settings, live):
        kept = ", ".join(f"{key}={NONE if value is None else value}" for key, value in differing.items())
        notes.append(f"{live.name} keeps {kept}, unlike this run's settings. Change that with {BY_HAND}.")
    for note in notes:
        logger.warning(note)
    return tuple(notes)


def _is_behind(live: Endpoint, champion: ResolvedVersion) -> bool:
    follows_champion = live.release.follows == as_address(champion.name, CHAMPION)
    return follows_champion and live.release.stable != version_key(champion)


def _catch_up(cluster: Cluster, name: str, champion: ResolvedVersion) -> Endpoint | None:
    """Begin the champion's rollout if the reconciler has not, and return the endpoint in that case."""
    live = get_endpoint(cluster, name)
    if not _is_behind(live, champion):
        return None
    if live.is_canary:
        raise UnavailableError(
            f"{name} has a canary, and no reconciler has replaced it with the champion, {champion.address}. "
            f"Check that the reconciler runs, or give {champion.name} to {BY_HAND}."
        )
    check_version(champion)
    return rollout.follow(cluster, live, champion)


def deploy(model_name: str, settings: DeploySettings) -> DeployResult:
    """See that the model has an endpoint, and get a prediction from it."""
    require_mlflow_server()
    cluster, champion = Cluster(settings.namespace), resolve_champion(model_name)
    if not champion:
        raise UserError(f"{model_name} has no champion to serve. The promotion gate's verdict says why.")
    if not (found := _find(cluster, model_name, settings)):
        return run.deploy(model_name, settings, dry_run=False)

    name = found.name
    started = rollout.retry_on_conflict(lambda: _catch_up(cluster, name, champion))
    if started:
        with suppress(UserError):
            sync_history(model_name)
    live = started or get_endpoint(cluster, name)
    notes = _note_what_stays(live, model_name, settings)
    stable = resolve(live.stable_address)
    canary_percent = (live.rollout.next_percent or live.percent) if live.is_canary else None
    test = settings.model_copy(update={"canary_percent": canary_percent})
    try:
        live, share = run.wait_and_test(cluster, live, test, check_version(stable).bands, bool(started))
    except UserError as error:
        # The cause may be a setting that this run was meant to correct.
        raise type(error)("\n".join([str(error), *notes])) from error
    return DeployResult(
        name=name,
        namespace=cluster.namespace,
        serves=stable.address,
        digest=stable.digest,
        follows=live.release.follows,
        autoscaler=live.autoscaler,
        url=live.predict_url() or live.predict_url(settings.test_url),
        canary_percent=canary_percent,
        share_of_test_calls=share,
        manifest=live.manifest,
        notes=notes,
    )


def check(model_name: str, settings: DeploySettings) -> None:
    """Refuse what `deploy` would, and log what it would leave as it is. The model need not exist yet."""
    cluster = Cluster(settings.namespace)
    if live := _find(cluster, model_name, settings):
        _note_what_stays(live, model_name, settings)
    else:
        run.check_untrained(cluster, model_name, settings)
