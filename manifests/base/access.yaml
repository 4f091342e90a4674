apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: uavseg-pipeline
rules:
  # For `release=deploy`.
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [get, create, patch]
  # To see how far a rollout has come, and why it failed.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  - apiGroups: [serving.knative.dev]
    resources: [revisions]
    verbs: [list]
  # For a dry run, which shows whether Knative takes the pods' fields.
  - apiGroups: [serving.knative.dev]
    resources: [services]
    verbs: [create]
  # To end a run at a mistake, which Argo would retry.
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [patch]
  # For a site file with `trainer`.
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: uavseg-pipeline
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: uavseg-pipeline
subjects:
  # The account of steps in multi-user Kubeflow, then in standalone Kubeflow Pipelines.
  - kind: ServiceAccount
    name: default-editor
  - kind: ServiceAccount
    name: pipeline-runner
