# Who may call the uavseg endpoints of this namespace; docs/design/connections.md has every connection.
# Steps and Knative's activator show no mesh identity, so Istio narrows the requests, and the NetworkPolicy
# narrows the pods. Apply both or neither.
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
    - from:
        - source:
            notPrincipals: ["*"]
        - source:
            namespaces: [istio-system, knative-serving]
      to:
        - operation:
            methods: [GET, POST]
            paths: [/v1/models/*, /v2, /v2/models/*, /v2/health/*, /inference.GRPCInferenceService/*]
      # Kubeflow's gateway passes on its user's token, and names that user if the token does. The policy
      # uavseg-members admits the profile's own.
      when:
        - key: request.headers[kubeflow-userid]
          notValues: ["*"]
        - key: request.headers[authorization]
          notValues: ["*"]
---
# An endpoint with a token of its own gets it in that same header, and refuses any other itself.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: uavseg-endpoints-with-token
spec:
  selector:
    matchLabels:
      uavseg/has-token: "true"
      component: predictor
  action: ALLOW
  rules:
    - from:
        - source:
            notPrincipals: ["*"]
        - source:
            namespaces: [istio-system, knative-serving]
      to:
        - operation:
            methods: [GET, POST]
            paths: [/v1/models/*, /v2, /v2/models/*, /v2/health/*, /inference.GRPCInferenceService/*]
      when:
        - key: request.headers[kubeflow-userid]
          notValues: ["*"]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: uavseg-endpoints
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/managed-by: uavseg
      component: predictor
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [istio-system, knative-serving]}
        # Prometheus, but not in a profile, whose members can give any pod this label.
        - namespaceSelector:
            matchExpressions:
              - {key: app.kubernetes.io/part-of, operator: NotIn, values: [kubeflow-profile]}
          podSelector:
            matchLabels:
              app.kubernetes.io/name: prometheus
