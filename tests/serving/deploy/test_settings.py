import random
from types import SimpleNamespace

import pytest

from uavseg.errors import UserError
from uavseg_serving.deploy import rollout


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ("autoscaler=hpa canary_percent=10", "autoscaler=knative"),
        ("autoscaler=hpa min_replicas=0", "Only Knative"),
        ("autoscaler=hpa target_requests=3", "target_requests has no effect"),
        ("autoscaler=hpa gpus=1", "HPA watches the CPU"),
        ("autoscaler=keda", "prometheus_url"),
        ("autoscaler=keda prometheus_url=http://prometheus min_replicas=0", "Only Knative"),
        ("autoscaler=knative target_cpu=50", "target_cpu has no effect"),
        ("autoscaler=knative grpc=true", "grpc has no effect"),
        ("min_replicas=4", "above max_replicas"),
        ("target_requests=9", "above max_requests"),
        ("canary_percent=150", "canary_percent=150"),
        ("wait_seconds=0 test_url=http://gateway", "no effect"),
        ("name=My_Model", "name=My_Model"),
        ("namespace=../kube-system", "namespace="),
        ("replicas=2", "_replicas"),
    ],
)
def test_what_kserve_would_ignore_is_refused(cli, settings, hint):
    options = [word for pair in settings.split() for word in ("--set", pair)]
    assert hint in cli("deploy", "fields", *options, expect=2).err


def test_a_canarys_share_is_confirmed_from_the_answers(monkeypatch):
    def share_seen(routed):
        draw = random.Random(0).random
        gateway = SimpleNamespace(
            predict=lambda _: SimpleNamespace(digest="new" if draw() < routed else "old")
        )
        monkeypatch.setattr(rollout, "Client", lambda *_, **__: gateway)
        return rollout._measure_share("url", "new", 20, 1)

    assert share_seen(0.2) == pytest.approx(0.2, abs=0.06)
    for routed in (0, 0.5, 1):
        with pytest.raises(UserError, match="not 20%"):
            share_seen(routed)
