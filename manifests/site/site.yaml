# For `uavseg compile --site` and `uavseg run --site`; not a Kubernetes object.
backend: "2.15"
registry: registry.example.com/drones
# digests:
#   steps: sha256:...
#   train: sha256:...
pull_secrets: [registry-login]

# In Kubeflow's own store, a profile's keys open only `private/PROFILE` and a few other prefixes.
storage: s3://mlpipeline/private/drones/uavseg
s3_endpoint: http://seaweedfs.kubeflow.svc.cluster.local:8333
mlflow: http://uavseg-mlflow.drones.svc.cluster.local:5000
secrets:
  uavseg: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]

# labels: {team: survey}
accelerator: nvidia.com/gpu
gpus_per_node: 4
gpu_steps:
  cpu: 8
  memory: 32Gi
  scratch: 100Gi
  # queue: gpus
  # timeout_seconds: 86400
  node_selector:
    pool: gpu
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
# For trainings with more GPUs than `gpus_per_node`.
# trainer:
#   most_nodes: 4

endpoint:
  max_replicas: 3
