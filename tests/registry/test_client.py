import subprocess
import sys

import pytest

IMPORT = """
import logging, os, uavseg, mlflow
state = lambda: (dict(os.environ), logging.getLogger("mlflow").level)
before = state()
import uavseg.registry.client
assert state() == before
"""


@pytest.mark.slow
def test_importing_the_client_changes_nothing_for_the_host_program():
    subprocess.run([sys.executable, "-c", IMPORT], check=True, env={"PYTHONPATH": ":".join(sys.path)})
