"""Endpoints on Kubernetes: a KServe InferenceService that serves one registered version.

`settings` holds what a user chooses, and `manifest` builds the InferenceService from it. `run.deploy` applies
that through `cluster`, and `rollout` waits until it answers. `reconciler` keeps it on its alias afterwards.
"""
