# As uavseg 0.1.0 wrote it, with NAME, DIGEST and TRACKING_URI to be filled in.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: NAME
  labels: {app.kubernetes.io/managed-by: uavseg}
  annotations: {serving.kserve.io/deploymentMode: Knative, serving.knative.dev/progress-deadline: 1200s, autoscaling.knative.dev/target-utilization-percentage: '100',
    prometheus.io/scrape: 'true', prometheus.io/port: '8080', prometheus.io/path: /metrics, uavseg/stable: 'models:/NAME/1
      DIGEST', uavseg/follows: 'models:/NAME@champion'}
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 5
    scaleMetric: concurrency
    scaleTarget: 2
    containerConcurrency: 8
    timeout: 600
    automountServiceAccountToken: false
    containers:
    - name: kserve-container
      image: registry.example.com/uavseg-serve:0.1.0
      command: [uavseg, serve, --name, NAME, --host, 0.0.0.0, --port, '8080', --device, cpu, --max-requests, '8']
      args: ['models:/NAME/1', --model-version, '1', --digest, DIGEST]
      env:
      - {name: MLFLOW_TRACKING_URI, value: TRACKING_URI}
      - {name: UAVSEG_HOME, value: /tmp/uavseg}
      - {name: HOME, value: /tmp}
      envFrom:
      - secretRef: {name: uavseg, optional: true}
      ports:
      - {name: http1, containerPort: 8080, protocol: TCP}
      resources:
        requests: {cpu: '2', memory: 6Gi}
        limits: {cpu: '2', memory: 6Gi}
      startupProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 600
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 2
        failureThreshold: 3
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 10
        timeoutSeconds: 2
        failureThreshold: 6
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
      - {name: scratch, mountPath: /tmp}
    volumes:
    - name: scratch
      emptyDir: {}
