# What pipeline steps may do in their namespace, on top of Kubeflow's own rights.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - access.yaml
  - training-access.yaml
