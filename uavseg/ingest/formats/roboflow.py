"""Roboflow's "Semantic Segmentation Masks" export. Its COCO export is read as COCO.

    train/a_jpg.rf.<hash>.jpg  train/a_jpg.rf.<hash>_mask.png  train/_classes.csv     also valid/ and test/

Classes are those of _classes.csv. Augmented copies share the text before `.rf.` and stay together.
"""

from uavseg.ingest.formats.folders import pair_files
from uavseg.ingest.labels.class_table import find_table
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import Name, SourceFiles
from uavseg.ingest.source.listing import Format, Listing


def _tables(tree: SourceFiles) -> list[Name]:
    # A classification export has a file of the same name, with one row an image.
    tables = [name for name in tree.with_suffix(".csv") if name.name.casefold() == "_classes.csv"]
    return [name for name in tables if b"pixel value" in tree.head(name).lower()]


def _read(tree: SourceFiles, settings: IngestSettings) -> Listing:
    listing = pair_files(tree, tree.images(), settings)
    listing.table = lambda: find_table(tree, _tables(tree))
    return listing


FORMAT = Format(lambda tree: bool(_tables(tree)), _read, refines=("folders",))
