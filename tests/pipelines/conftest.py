from tests.components.site import profile  # noqa: F401
