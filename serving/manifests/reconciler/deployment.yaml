apiVersion: apps/v1
kind: Deployment
metadata:
  name: uavseg-reconciler
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: uavseg-reconciler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: uavseg-reconciler
    spec:
      serviceAccountName: uavseg-reconciler
      containers:
        - name: reconciler
          image: uavseg-serve:0.2.0
          command: [uavseg, reconcile]
          # MLFLOW_TRACKING_URI, and the S3 variables if versions' files lie there.
          envFrom:
            - secretRef:
                name: uavseg
          # It runs each new version on one tile before it lets that version serve.
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "1", memory: 3Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: scratch
          emptyDir: {}
