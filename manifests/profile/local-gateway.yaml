# Lets the profile's pods call their endpoints where Knative's local gateway is closed, as from Kubeflow 26.03.
# Do not apply it where that gateway is open: the first NetworkPolicy on a pod shuts out all other callers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: uavseg-drones
  namespace: istio-system
spec:
  podSelector:
    matchLabels:
      app: cluster-local-gateway
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: "drones"
      ports:
        - port: 8081
