# Admits callers to the prediction routes of every uavseg endpoint in this namespace. Kubeflow's own policy
# already admits the namespace's pods that have a sidecar. The login belongs to the gateway, or to the
# endpoint's `token_secret`.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: uavseg-endpoints
spec:
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: uavseg
      component: predictor
  action: ALLOW
  rules:
    # The gateways, and Knative's activator.
    - from:
        - source:
            namespaces: [istio-system, knative-serving]
      to:
        - operation:
            methods: [GET, POST]
            paths: [/v1/models/*, /v2, /v2/models/*, /v2/health/*, /inference.GRPCInferenceService/*]
    # The deploy step's test call, which without Knative goes straight to a pod. Steps have no sidecar, so
    # Istio cannot tell them from the cluster's other pods without one. They get only the readiness probe.
    - from:
        - source:
            notPrincipals: ["*"]
      to:
        - operation:
            methods: [GET]
            paths: [/v2/health/ready]
