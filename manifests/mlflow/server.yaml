apiVersion: v1
kind: Service
metadata:
  name: uavseg-mlflow
spec:
  selector:
    app.kubernetes.io/name: uavseg-mlflow
  ports:
    - {name: http, port: 5000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: uavseg-mlflow
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: uavseg-mlflow
  template:
    metadata:
      labels:
        app.kubernetes.io/name: uavseg-mlflow
        # Steps have no mesh identity, so network.yaml guards the server. ../profile adds a sidecar for users.
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      # A Service named mlflow would otherwise set MLFLOW_PORT, which the server reads.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: mlflow
          image: ghcr.io/mlflow/mlflow:v3.19.0-full
          command: [mlflow, server, --host=0.0.0.0, --port=5000, --workers=2]
          # Versions then have s3:// addresses, so a new predictor pod can start while this server is down.
          args: [--default-artifact-root=$(MLFLOW_ARTIFACTS_DESTINATION)]
          workingDir: /tmp
          envFrom:
            - secretRef:
                name: uavseg-mlflow
          env:
            # The driver reads PGPASSWORD, so no address or process list shows it.
            - {name: MLFLOW_BACKEND_STORE_URI, value: "postgresql+psycopg2://mlflow@uavseg-postgres/mlflow"}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - {name: MLFLOW_MODEL_CATALOG_URI, value: ""}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
            # Several S3-compatible stores mistake checksum trailers for content.
            - {name: AWS_REQUEST_CHECKSUM_CALCULATION, value: when_required}
            - {name: HOME, value: /tmp}
          ports:
            - {name: http, containerPort: 5000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
