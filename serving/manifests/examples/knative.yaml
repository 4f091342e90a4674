# A GPU endpoint that costs nothing while idle: uavseg deploy NAME --config knative.yaml
autoscaler: knative
image: registry.example.com/uavseg-serve-gpu:0.2.0
gpus: 1
min_replicas: 0
max_replicas: 4
target_requests: 2
