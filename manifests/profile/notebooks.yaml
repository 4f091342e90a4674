# A configuration that the form for a new notebook offers.
apiVersion: kubeflow.org/v1alpha1
kind: PodDefault
metadata:
  name: uavseg
spec:
  desc: Let uavseg reach Pipelines, MLflow and the storage
  selector:
    matchLabels:
      uavseg: "true"
  envFrom:
    - secretRef:
        name: uavseg
  # The name and the path are Kubeflow's usual ones, since two configurations of one pod must agree on them.
  env:
    - {name: KF_PIPELINES_SA_TOKEN_PATH, value: /var/run/secrets/kubeflow/pipelines/token}
  volumeMounts:
    - {name: volume-kf-pipeline-token, mountPath: /var/run/secrets/kubeflow/pipelines, readOnly: true}
  volumes:
    - name: volume-kf-pipeline-token
      projected:
        sources:
          - serviceAccountToken: {audience: pipelines.kubeflow.org, expirationSeconds: 7200, path: token}
