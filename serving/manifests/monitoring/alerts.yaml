# Alerts for each version of each endpoint. The pods' series must have a `namespace` label.
# Without the Prometheus Operator, `spec` is a rule file: yq .spec alerts.yaml > uavseg.rules.yaml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: uavseg
spec:
  groups:
    - name: uavseg
      rules:
        # Single healthy scenes are flagged too, so it takes most of a fair number of images.
        - alert: UavsegUnfamiliarImagery
          expr: |
            sum by (namespace, model, version) (increase(uavseg_images_total{verdict="unfamiliar"}[30m]))
              / (sum by (namespace, model, version) (increase(uavseg_images_total{verdict!="unchecked"}[30m])) >= 20)
              > 0.5
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $value | humanizePercentage }} of the images sent to {{ $labels.model }} version
              {{ $labels.version }} are unlike its training imagery.

        # Other ground often stays under the threshold, but it still scores above the usual imagery.
        - alert: UavsegUnfamiliarityRose
          expr: |
            sum by (namespace, model, version) (increase(uavseg_unfamiliarity_sum[30m]))
              / (sum by (namespace, model, version) (increase(uavseg_unfamiliarity_count[30m])) >= 20)
            / (
              sum by (namespace, model, version) (increase(uavseg_unfamiliarity_sum[7d] offset 30m))
              / (sum by (namespace, model, version) (increase(uavseg_unfamiliarity_count[7d] offset 30m)) >= 100)
            )
              > 1.2
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              The images sent to {{ $labels.model }} version {{ $labels.version }} are
              {{ $value | printf "%.1f" }} times as unfamiliar as in its past week.

        # Confidence differs from model to model, so each version is compared with its own past week.
        - alert: UavsegConfidenceDropped
          expr: |
            sum by (namespace, model, version) (increase(uavseg_confidence_sum[7d] offset 30m))
              / (sum by (namespace, model, version) (increase(uavseg_confidence_count[7d] offset 30m)) >= 100)
            - sum by (namespace, model, version) (increase(uavseg_confidence_sum[30m]))
              / (sum by (namespace, model, version) (increase(uavseg_confidence_count[30m])) >= 20)
              > 0.15
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              The mean confidence of {{ $labels.model }} version {{ $labels.version }} is
              {{ $value | printf "%.2f" }} below its past week's.

        # Callers' own mistakes (4xx) count neither as errors nor as answers.
        - alert: UavsegServerErrors
          expr: |
            (sum by (namespace, model, version) (increase(uavseg_requests_total{code=~"5.."}[10m])) >= 3)
              / sum by (namespace, model, version) (increase(uavseg_requests_total{code=~"200|5.."}[10m]))
              > 0.05
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: >-
              {{ $value | humanizePercentage }} of the answers of {{ $labels.model }} version
              {{ $labels.version }} are server errors.

        - alert: UavsegOverloaded
          expr: |
            sum by (namespace, model, version) (increase(uavseg_requests_total{code="429"}[5m]))
              / sum by (namespace, model, version) (increase(uavseg_requests_total[5m]))
              > 0.2
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $labels.model }} version {{ $labels.version }} has no room for
              {{ $value | humanizePercentage }} of its requests.

        # Between two bounds of the histogram the percentile is only an estimate, so keep the limit on one.
        - alert: UavsegSlow
          expr: |
            histogram_quantile(
              0.95, sum by (namespace, model, version, le) (rate(uavseg_request_seconds_bucket[5m]))
            ) > 30
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              The 95th percentile latency of {{ $labels.model }} version {{ $labels.version }} is about
              {{ $value | printf "%.0f" }} s.
