"""What the components call while they run.

`step.step` wraps every component's work. `preflight` and `service_checks` are the first step's checks.
`training_job.TrainingJob` runs or resumes a training, and `trainjob` hands one to Kubeflow Trainer.
"""
