"""What the components call while they run.

`step.step` wraps every component's work. `preflight` and `service_checks` are the first step's checks.
`training_job.TrainingJob` runs or resumes a training, and `trainjob` hands one to Kubeflow Trainer.
`volumes` has a Job run `volume_copy` on a volume's files. `job_pods` follows the pods of both kinds of job.
"""
