from docs.tools import write_rest


def test_the_rest_page_is_current():
    assert write_rest.PAGE.read_text() == write_rest.page(), "Run `python docs/tools/write_rest.py`."
