from tests.survey.sites import site  # noqa: F401
