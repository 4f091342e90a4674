# Alerts for each version of each endpoint. The pods' series must have a `namespace` label.
# kube-prometheus-stack reads them only with the label release=NAME, where NAME is its Helm release.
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

        # Knative queues requests in front of a full pod, which then sees neither them nor their wait.
        - alert: UavsegSaturated
          expr: |
            sum by (namespace, model, version) (sum_over_time(uavseg_requests_in_progress[5m]))
              / sum by (namespace, model, version) (sum_over_time(uavseg_max_requests[5m]))
              > 0.8
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              The pods of {{ $labels.model }} version {{ $labels.version }} are
              {{ $value | humanizePercentage }} full, so requests wait or are refused.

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

        - alert: UavsegMissing
          expr: |
            max by (namespace, model) (max_over_time(uavseg_scales_to_zero[6h])) == 0
              unless on (namespace, model) uavseg_model_info
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No pod of {{ $labels.model }} reports any more.

        # A short outage of the store loses no frame, since the pods hold their best ones meanwhile.
        - alert: UavsegCaptureFailing
          expr: |
            sum by (namespace, model, version) (increase(uavseg_captured_frames_total{outcome="failed"}[10m]))
              > 0
          for: 20m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $labels.model }} version {{ $labels.version }} cannot store the frames that it captures.
