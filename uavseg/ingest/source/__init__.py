"""The files of a source: `files.SourceFiles` lists and reads them, and `names` interprets their names."""
