"""Making datasets."""

from typing import TYPE_CHECKING, Any

from uavseg.settings import validate
from uavseg.storage.paths import Location, local_output

if TYPE_CHECKING:
    from uavseg.data.dataset import Dataset


def ingest(source: Location, out: Location, /, **settings: Any) -> "Dataset":
    """Check, split and store labelled imagery, and return the dataset.

    Args:
        source: A folder, a zip or tar, or an s3:// URI.
        out: The folder to write. It must be new, empty, or hold an earlier dataset.
        settings: Fields of `uavseg.ingest.settings.IngestSettings`, such as `classes` or `skip_bad`.

    The dataset's `manifest` holds its classes, samples, splits, skipped files and notes.
    """
    from uavseg.ingest.run import ingest
    from uavseg.ingest.settings import IngestSettings

    return ingest(source, local_output(out), validate(IngestSettings, settings))
