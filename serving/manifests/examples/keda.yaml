# A GPU endpoint on a cluster without Knative: uavseg deploy NAME --config keda.yaml
autoscaler: keda
image: registry.example.com/uavseg-serve-gpu:0.2.0
gpus: 1
max_replicas: 4
target_requests: 3
prometheus_url: http://prometheus-operated.monitoring.svc.cluster.local:9090
