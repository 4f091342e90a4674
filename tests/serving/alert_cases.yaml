# Unit tests for `promtool test rules`. In each, version 2 fails and no other version does.
rule_files: [rules.yaml]
tests:
  # Version 1 has the usual false alarms, 3 has too few images, and 4 is a bundle without the check.
  - interval: 1m
    input_series:
      - series: 'uavseg_images_total{namespace="drones",model="fields",version="1",verdict="unfamiliar"}'
        values: 0+1x40
      - series: 'uavseg_images_total{namespace="drones",model="fields",version="1",verdict="familiar"}'
        values: 0+9x40
      - series: 'uavseg_images_total{namespace="drones",model="fields",version="2",verdict="unfamiliar"}'
        values: 0+4x40
      - series: 'uavseg_images_total{namespace="drones",model="fields",version="2",verdict="familiar"}'
        values: 0+1x40
      - series: 'uavseg_images_total{namespace="drones",model="fields",version="3",verdict="unfamiliar"}'
        values: 0+0.5x40
      - series: 'uavseg_images_total{namespace="drones",model="fields",version="4",verdict="unfamiliar"}'
        values: 0+0x40
      - series: 'uavseg_images_total{namespace="drones",model="fields",version="4",verdict="unchecked"}'
        values: 0+9x40
    alert_rule_test:
      - {alertname: UavsegUnfamiliarImagery, eval_time: 6m, exp_alerts: []}
      - alertname: UavsegUnfamiliarImagery
        eval_time: 40m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, version: "2", severity: warning}
            exp_annotations:
              summary: 80% of the images sent to fields version 2 are unlike its training imagery.

  # No image is flagged. Those of version 1 have always scored 0.9, and those of version 2 rise from 0.6.
  - interval: 1m
    input_series:
      - series: 'uavseg_unfamiliarity_sum{namespace="drones",model="fields",version="1"}'
        values: 0+9x90
      - series: 'uavseg_unfamiliarity_count{namespace="drones",model="fields",version="1"}'
        values: 0+10x90
      - series: 'uavseg_unfamiliarity_sum{namespace="drones",model="fields",version="2"}'
        values: 0+6x60 369+9x29
      - series: 'uavseg_unfamiliarity_count{namespace="drones",model="fields",version="2"}'
        values: 0+10x90
    alert_rule_test:
      - {alertname: UavsegUnfamiliarityRose, eval_time: 60m, exp_alerts: []}
      - alertname: UavsegUnfamiliarityRose
        eval_time: 90m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, version: "2", severity: warning}
            exp_annotations:
              summary: The images sent to fields version 2 are 1.5 times as unfamiliar as in its past week.

  # Version 1 has always had a low confidence. That of version 2 falls from 0.9 to 0.6 after an hour.
  - interval: 1m
    input_series:
      - series: 'uavseg_confidence_sum{namespace="drones",model="fields",version="1"}'
        values: 0+5x90
      - series: 'uavseg_confidence_count{namespace="drones",model="fields",version="1"}'
        values: 0+10x90
      - series: 'uavseg_confidence_sum{namespace="drones",model="fields",version="2"}'
        values: 0+9x60 546+6x29
      - series: 'uavseg_confidence_count{namespace="drones",model="fields",version="2"}'
        values: 0+10x90
    alert_rule_test:
      - {alertname: UavsegConfidenceDropped, eval_time: 60m, exp_alerts: []}
      - alertname: UavsegConfidenceDropped
        eval_time: 90m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, version: "2", severity: warning}
            exp_annotations:
              summary: The mean confidence of fields version 2 is 0.30 below its past week's.

  # Version 1 refuses bad requests, which must not hide the errors of version 2. Version 3 fails once.
  - interval: 1m
    input_series:
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="1",code="200"}'
        values: 0+9x20
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="1",code="400"}'
        values: 0+9x20
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="1",code="500"}'
        values: 0+0x20
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="2",code="200"}'
        values: 0+9x20
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="2",code="400"}'
        values: 0+90x20
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="2",code="500"}'
        values: 0+1x20
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="3",code="500"}'
        values: 0+0x14 1+0x5
    alert_rule_test:
      - {alertname: UavsegServerErrors, eval_time: 3m, exp_alerts: []}
      - alertname: UavsegServerErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, version: "2", severity: critical}
            exp_annotations:
              summary: 10% of the answers of fields version 2 are server errors.

  # Version 1 has only a short burst.
  - interval: 1m
    input_series:
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="1",code="200"}'
        values: 0+5x20
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="1",code="429"}'
        values: 0+0x16 90+0x3
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="2",code="200"}'
        values: 0+5x20
      - series: 'uavseg_requests_total{namespace="drones",model="fields",version="2",code="429"}'
        values: 0+5x20
    alert_rule_test:
      - {alertname: UavsegOverloaded, eval_time: 9m, exp_alerts: []}
      - alertname: UavsegOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, version: "2", severity: warning}
            exp_annotations:
              summary: fields version 2 has no room for 50% of its requests.

  # Of 100 results a minute, 4 of version 1 and 10 of version 2 take over 30 s.
  - interval: 1m
    input_series:
      - series: 'uavseg_request_seconds_bucket{namespace="drones",model="fields",version="1",le="30.0"}'
        values: 0+96x20
      - series: 'uavseg_request_seconds_bucket{namespace="drones",model="fields",version="1",le="60.0"}'
        values: 0+100x20
      - series: 'uavseg_request_seconds_bucket{namespace="drones",model="fields",version="1",le="+Inf"}'
        values: 0+100x20
      - series: 'uavseg_request_seconds_bucket{namespace="drones",model="fields",version="2",le="30.0"}'
        values: 0+90x20
      - series: 'uavseg_request_seconds_bucket{namespace="drones",model="fields",version="2",le="60.0"}'
        values: 0+100x20
      - series: 'uavseg_request_seconds_bucket{namespace="drones",model="fields",version="2",le="+Inf"}'
        values: 0+100x20
    alert_rule_test:
      - {alertname: UavsegSlow, eval_time: 9m, exp_alerts: []}
      - alertname: UavsegSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, version: "2", severity: warning}
            exp_annotations:
              summary: The 95th percentile latency of fields version 2 is about 45 s.

  # Behind Knative no request is refused. Version 1 is full only for a short while.
  - interval: 1m
    input_series:
      - series: 'uavseg_requests_in_progress{namespace="drones",model="fields",version="1"}'
        values: 2x11 8x5 2x2
      - series: 'uavseg_max_requests{namespace="drones",model="fields",version="1"}'
        values: 8x20
      - series: 'uavseg_requests_in_progress{namespace="drones",model="fields",version="2"}'
        values: 8x20
      - series: 'uavseg_max_requests{namespace="drones",model="fields",version="2"}'
        values: 8x20
    alert_rule_test:
      - {alertname: UavsegSaturated, eval_time: 9m, exp_alerts: []}
      - alertname: UavsegSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, version: "2", severity: warning}
            exp_annotations:
              summary: The pods of fields version 2 are 100% full, so requests wait or are refused.

  # The pods of `fields` go away. `roads` moves to another version, and `idle` scales to zero.
  - interval: 1m
    input_series:
      - series: 'uavseg_model_info{namespace="drones",model="fields",version="2"}'
        values: 1x10 stale
      - series: 'uavseg_scales_to_zero{namespace="drones",model="fields",version="2"}'
        values: 0x10 stale
      - series: 'uavseg_model_info{namespace="drones",model="roads",version="1"}'
        values: 1x10 stale
      - series: 'uavseg_scales_to_zero{namespace="drones",model="roads",version="1"}'
        values: 0x10 stale
      - series: 'uavseg_model_info{namespace="drones",model="roads",version="3"}'
        values: _x12 1x30
      - series: 'uavseg_model_info{namespace="drones",model="idle",version="1"}'
        values: 1x10 stale
      - series: 'uavseg_scales_to_zero{namespace="drones",model="idle",version="1"}'
        values: 1x10 stale
    alert_rule_test:
      - {alertname: UavsegMissing, eval_time: 15m, exp_alerts: []}
      - alertname: UavsegMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, severity: critical}
            exp_annotations:
              summary: No pod of fields reports any more.

  # The store of version 1 is away for five minutes.
  - interval: 1m
    input_series:
      - series: 'uavseg_captured_frames_total{namespace="drones",model="fields",version="1",outcome="failed"}'
        values: 0+12x5 60x55
      - series: 'uavseg_captured_frames_total{namespace="drones",model="fields",version="2",outcome="failed"}'
        values: 0+1x60
    alert_rule_test:
      - {alertname: UavsegCaptureFailing, eval_time: 20m, exp_alerts: []}
      - alertname: UavsegCaptureFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {namespace: drones, model: fields, version: "2", severity: warning}
            exp_annotations:
              summary: fields version 2 cannot store the frames that it captures.
