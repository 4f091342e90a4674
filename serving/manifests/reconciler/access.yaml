apiVersion: v1
kind: ServiceAccount
metadata:
  name: uavseg-reconciler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: uavseg-reconciler
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [get, list, patch]
  # To see how far a rollout has come.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  - apiGroups: [serving.knative.dev]
    resources: [revisions]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: uavseg-reconciler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: uavseg-reconciler
subjects:
  - kind: ServiceAccount
    name: uavseg-reconciler
