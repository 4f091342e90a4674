# Who may call this profile's endpoints through Kubeflow's gateway. The profile's own policies cannot say,
# because they ask for the gateway's identity, which is lost on the way through Knative.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: uavseg-members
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
      when:
        - key: request.headers[kubeflow-userid]
          values:
            - "system:serviceaccount:drones:*"
            # The owner and the contributors:
            - "user@example.com"
