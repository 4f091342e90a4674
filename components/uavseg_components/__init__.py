"""Kubeflow Pipelines components, one to a file. What they share is in `runtime`.

    single, csn, compress   check, ingest, check_dataset, pair, train_job, train, choose_model, evaluate,
                            score_teacher, register, promote, deploy
    study                   plan_study, run_trial, report_study
    batch                   plan_batch, predict_shard, merge_batch

kfp copies a component's function into the compiled YAML as text, so each imports what it needs inside its
body. `worker` is no component: it is the program that torchrun starts for each GPU.
"""
