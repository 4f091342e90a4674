from uavseg_components.runtime.images import cpu_component


@cpu_component
def fail_study(failed_trials: int) -> None:
    """Fail a cluster's run once its report is stored, as Kubeflow keeps no output of a step that fails.

    On one machine the caller gets `failed_trials` instead.
    """
    from uavseg.errors import UserError
    from uavseg.resources import in_pod
    from uavseg_components.runtime.step import step

    with step():
        if in_pod():
            raise UserError(f"Failed trials: {failed_trials:g}. The report says why; a new run retries them.")
