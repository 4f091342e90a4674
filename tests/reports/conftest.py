from tests.browser import browser, downloads  # noqa: F401
