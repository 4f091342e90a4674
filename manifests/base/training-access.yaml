# What a step needs to start and follow jobs. A profile's own role has all of it but Kueue's part.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: uavseg-jobs
rules:
  # To copy a pvc:// input.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  # To show a job's log, and why its pods wait.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: uavseg-jobs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: uavseg-jobs
subjects:
  - kind: ServiceAccount
    name: default-editor
  - kind: ServiceAccount
    name: pipeline-runner
