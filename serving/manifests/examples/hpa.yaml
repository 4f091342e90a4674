# A CPU endpoint with gRPC, on a cluster without Knative: uavseg deploy NAME --config hpa.yaml
autoscaler: hpa
image: registry.example.com/uavseg-serve:0.2.0
cpu: 4
max_replicas: 6
target_cpu: 60
grpc: true
