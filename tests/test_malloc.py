import platform
import subprocess
import sys

import pytest

PROBE = """
import resource
from uavseg.malloc import reusing_freed_memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

def use_a_block():
    block = b"x" * (100 << 20)
    del block
    return resident()

before = resident()
with reusing_freed_memory():
    print(use_a_block() - before)
print(resident() - before, use_a_block() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="These are glibc's settings.")
def test_freed_memory_is_kept_only_for_as_long_as_asked():
    inside, *after = map(int, subprocess.check_output([sys.executable, "-c", PROBE]).split())
    assert inside > 90
    assert max(after) < 10
