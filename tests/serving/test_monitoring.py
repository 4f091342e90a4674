"""The alert rules under promtool, and the dashboard's queries on a real Prometheus."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.processes import program
from tests.registry.painted import encode, paint
from tests.serving.prometheus import prometheus

pytestmark = pytest.mark.slow

MANIFESTS = Path(__file__).parents[2] / "serving" / "manifests"
RULES = yaml.safe_load((MANIFESTS / "monitoring" / "alerts.yaml").read_text())["spec"]


def test_each_alert_fires_for_the_failing_version_alone(tmp_path):
    cases = Path(__file__).with_name("alert_cases.yaml").read_text()
    (tmp_path / "cases.yaml").write_text(cases)
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    for command in ("check rules --lint-fatal rules.yaml", "test rules cases.yaml"):
        ran = subprocess.run([program("promtool"), *command.split()], cwd=tmp_path, capture_output=True)
        assert ran.returncode == 0, (ran.stdout + ran.stderr).decode()
    assert set(re.findall(r"alertname: (\w+)", cases)) == {
        rule["alert"] for rule in RULES["groups"][0]["rules"]
    }


def test_the_dashboard_and_the_alerts_read_what_a_predictor_reports(endpoint, tmp_path):
    panels = json.loads((MANIFESTS / "dashboard" / "uavseg.json").read_text())["panels"]
    variables = {"$namespace": ".*", "$model": "fields", "$__rate_interval": "1m"}
    with prometheus(tmp_path, "drones", [endpoint.base]) as server:
        endpoint.http.post(endpoint.url, content=encode(paint(0)[0]))
        server.wait_for_scrapes()
        for target in (target for panel in panels for target in panel["targets"]):
            found = server.query(re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"]))
            assert found, target
            if "{{version}}" in target["legendFormat"]:
                assert {each["metric"]["version"] for each in found} == {"7"}
        for selector in set(re.findall(r"uavseg_\w+(?:\{.*?\})?", json.dumps(RULES).replace('\\"', '"'))):
            # A pod has a series for 429 only once it has given that answer.
            assert "429" in selector or server.query(f"{selector} and on (version) uavseg_model_info"), (
                selector
            )
