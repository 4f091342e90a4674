# For a namespace inside an Istio mesh that denies by default, such as a profile of multi-user Kubeflow.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
