"""Reading a cluster's site file."""

from pathlib import Path

from uavseg.settings import read_yaml, validate
from uavseg_components.runtime.site import Site


def read_site(path: Path | None) -> Site:
    """Return the validated site file, or the defaults without one."""
    return validate(Site, read_yaml(path) if path else {})
