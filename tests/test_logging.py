import logging

from uavseg.logging import configure_logging


def test_quiet_hides_progress_and_keeps_the_result(cli, scenes, tmp_path):
    assert "[uavseg] " in cli("ingest", scenes, "--out", tmp_path / "loud").err
    quiet = cli("ingest", scenes, "--out", tmp_path / "quiet", "--quiet")
    assert not quiet.err
    assert "Audit page" in quiet.out


def test_only_verbose_shows_the_traceback_of_a_mistake(cli, tmp_path):
    command = "ingest", tmp_path / "absent", "--out", tmp_path / "out"
    assert "Traceback" not in cli(*command, expect=2).err
    assert "Traceback" in cli(*command, "--verbose", expect=2).err


def test_other_ranks_print_only_errors(monkeypatch, capsys):
    for name, value in {"LOCAL_RANK": "1", "RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    configure_logging("INFO")
    logging.getLogger("uavseg.training").warning("the same on every rank")
    logging.getLogger("uavseg.training").error("100%s\nbroken")
    assert capsys.readouterr().err == "[uavseg] Error: 100%s\n[uavseg] broken\n"
