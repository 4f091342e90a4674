"""The batches that training reads: `sampler.TrainingBatches` and `sampler.ValidationBatches`."""
