"""Endpoints on Kubernetes: a KServe InferenceService that serves one registered version.

`run` and `status` hold the commands, `unattended` is a training pipeline's deploy, and `reconciler` keeps
each endpoint on its alias. `settings` is what a user chooses, `manifest` builds the InferenceService, and
`endpoint` reads a stored one. `rollout` makes every change, `progress` reads how far it has come, and
`smoke_test` calls the result. `canary` judges a canary's metrics. `kserve` asks what the cluster supports,
through the client in `cluster`. `versions` pins and checks the model.
"""
