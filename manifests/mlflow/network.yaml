# The server has no login, so it admits only pods of its own namespace. ../profile adds the gateway.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: uavseg-mlflow
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: uavseg-mlflow
  ingress:
    - from:
        - podSelector: {}
      ports:
        - port: 5000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: uavseg-postgres
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: uavseg-postgres
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: uavseg-mlflow
      ports:
        - port: 5432
