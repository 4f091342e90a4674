# A template for ../mlflow: fill in a copy outside the repository.
apiVersion: v1
kind: Secret
metadata:
  name: uavseg-mlflow
stringData:
  PGPASSWORD: ""
  AWS_ACCESS_KEY_ID: ""
  AWS_SECRET_ACCESS_KEY: ""
  AWS_ENDPOINT_URL: http://seaweedfs.kubeflow.svc.cluster.local:8333 # "" for AWS
  MLFLOW_ARTIFACTS_DESTINATION: s3://mlpipeline/private/drones/uavseg/mlflow
