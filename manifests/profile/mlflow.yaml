# MLflow's pages at /mlflow/drones/ on Kubeflow's gateway.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: uavseg-mlflow
spec:
  gateways: [kubeflow/kubeflow-gateway]
  hosts: ["*"]
  http:
    # A browser cannot reach a store inside the cluster. After this answer, it downloads through the server.
    - match:
        - uri: {prefix: /mlflow/drones/ajax-api/2.0/mlflow/artifacts/presigned-download-url}
      directResponse: {status: 501}
    # MLflow refuses a write from an origin that it does not know, and it cannot know the gateway's. So the
    # origin is dropped where the browser says that the request comes from the gateway's own pages.
    - match:
        - uri: {prefix: /mlflow/drones/}
          headers:
            sec-fetch-site: {exact: same-origin}
      headers:
        request:
          remove: [origin, authorization, cookie]
      # MLflow refuses the gateway's host name too.
      rewrite: {uri: /, authority: uavseg-mlflow.drones.svc.cluster.local}
      route:
        - destination: {host: uavseg-mlflow.drones.svc.cluster.local, port: {number: 5000}}
    - match:
        - uri: {prefix: /mlflow/drones/}
      headers:
        request:
          remove: [authorization, cookie]
      rewrite: {uri: /, authority: uavseg-mlflow.drones.svc.cluster.local}
      route:
        - destination: {host: uavseg-mlflow.drones.svc.cluster.local, port: {number: 5000}}
---
# A pod that got no sidecar would admit every user. With this, the gateway cannot reach such a pod.
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: uavseg-mlflow
spec:
  host: uavseg-mlflow.drones.svc.cluster.local
  trafficPolicy:
    tls: {mode: ISTIO_MUTUAL}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: uavseg-mlflow-from-gateway
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: uavseg-mlflow
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: istio-system
          podSelector:
            matchLabels:
              app: istio-ingressgateway
      ports:
        - port: 5000
---
# Steps and TrainJobs have no mesh identity. The NetworkPolicies keep out those of other namespaces.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: uavseg-mlflow
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: uavseg-mlflow
  action: ALLOW
  rules:
    - from:
        - source:
            notPrincipals: ["*"]
      to:
        - operation:
            ports: ["5000"]
