# All that steps and endpoints need but their Secrets. `uavseg doctor --write` writes one that fits a cluster.
# Set the namespace and the image, drop what you have or lack, then: kubectl apply -k manifests/site
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: drones
resources:
  - ../base
  - ../mlflow
  - ../../serving/manifests/reconciler
  - ../../serving/manifests/istio
# For multi-user Kubeflow. From 26.03 on, also: kubectl apply -f manifests/profile/local-gateway.yaml
components:
  - ../profile
images:
  - name: uavseg-serve
    newName: registry.example.com/drones/uavseg-serve
