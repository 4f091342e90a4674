# The Prometheus Operator ignores the pods' prometheus.io annotations, and needs this in their namespace.
# kube-prometheus-stack reads it only with the label release=NAME, where NAME is its Helm release.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: uavseg
spec:
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: uavseg
  podMetricsEndpoints:
    # Knative renames the port, so it goes by its number.
    - portNumber: 8080
      interval: 15s
