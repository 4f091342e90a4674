# What a profile of multi-user Kubeflow needs on top of ../mlflow. `uavseg doctor --write` copies this folder,
# and fills in the profile's name and members. By hand, write your profile in place of `drones` in each file.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - members.yaml
  - mlflow.yaml
  - notebooks.yaml
patches:
  # With a sidecar, the profile's own policies decide which users may open MLflow.
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: uavseg-mlflow
      spec:
        template:
          metadata:
            labels:
              sidecar.istio.io/inject: "true"
            annotations:
              proxy.istio.io/config: '{"holdApplicationUntilProxyStarts": true}'
