from hypothesis import given
from hypothesis import strategies as st

from uavseg.storage.journal import Journal

ENTRIES = st.dictionaries(st.text(max_size=5), st.text() | st.lists(st.integers()), min_size=1, max_size=5)


@given(ENTRIES, st.integers(0, 40))
def test_a_torn_journal_gives_right_values_or_none_and_takes_new_ones(tmp_path_factory, entries, torn):
    journal = Journal(path := tmp_path_factory.mktemp("journal") / "file")
    for key, value in entries.items():
        journal.put(key, value)
    assert {key: Journal(path).get(key) for key in entries} == entries

    path.write_bytes(path.read_bytes()[: max(0, path.stat().st_size - torn)])
    Journal(path).put(["later"], 1)
    resumed = Journal(path)
    assert resumed.get(["later"]) == 1
    assert all(resumed.get(key) in (value, None) for key, value in entries.items())


def test_saving_can_drop_what_was_not_used(tmp_path):
    first = Journal(tmp_path / "file")
    first.put("kept", 1)
    first.put("stale", 2)
    second = Journal(tmp_path / "file")
    second.get("kept")
    second.save(only_used=True)
    assert Journal(tmp_path / "file").values() == [1]
