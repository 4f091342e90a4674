# A template: fill in a copy outside the repository. No kustomization lists it, so none can overwrite your values.
apiVersion: v1
kind: Secret
metadata:
  name: uavseg
stringData:
  AWS_ACCESS_KEY_ID: ""
  AWS_SECRET_ACCESS_KEY: ""
  # Endpoints read these addresses, and so do steps unless the site file gives them.
  AWS_ENDPOINT_URL: http://seaweedfs.kubeflow.svc.cluster.local:8333 # "" for AWS
  MLFLOW_TRACKING_URI: http://uavseg-mlflow.drones.svc.cluster.local:5000
  UAVSEG_STORAGE: s3://mlpipeline/private/drones/uavseg
