import pytest


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ("autoscaler=hpa canary_percent=10", "autoscaler=knative"),
        ("autoscaler=hpa min_replicas=0", "Only Knative"),
        ("autoscaler=hpa target_requests=3", "target_requests has no effect"),
        ("autoscaler=keda prometheus_url=http://prometheus min_replicas=0", "Only Knative"),
        ("autoscaler=knative target_cpu=50", "target_cpu has no effect"),
        ("autoscaler=knative grpc=true", "grpc has no effect"),
        ("canary_percent=150", "canary_percent=150"),
        ("wait_seconds=0 test_url=http://gateway", "no effect"),
        ("name=My_Model", "name=My_Model"),
        ("namespace=../kube-system", "namespace="),
        ("autoscaler=knative rollout=replace", "rollout has no effect"),
        ('env={"API_TOKEN":"abc"}', "Put it into the secret"),
        ('env={"HOME":"/root"}', "uavseg sets HOME itself"),
        ('annotations={"uavseg/stable":"x"}', "uavseg sets uavseg/stable itself"),
        ("labels=team=survey", "{key: value}"),
        ("labels={team", "{key: value}"),
        ("canary_percent=10 canary_max_errors=0.1", "prometheus_url"),
        ("canary_max_seconds=1 prometheus_url=http://prometheus", "need canary_percent"),
        ("canary_max_seconds=2", "1, 2.5, 5"),
        ("canary_max_errors=5", "canary_max_errors=5"),
        ("autoscaler=knative prometheus_url=http://prometheus", "unless a canary has limits"),
        ("autoscaler=keda prometheus_url=http://me:secret@prometheus", "holds a login"),
        ("capture=/data/frames", "s3://BUCKET/PREFIX"),
        ("replicas=2", "_replicas"),
    ],
)
def test_what_kserve_would_ignore_is_refused(cli, settings, hint):
    options = [word for pair in settings.split() for word in ("--set", pair)]
    assert hint in cli("deploy", "fields", *options, expect=2).err
