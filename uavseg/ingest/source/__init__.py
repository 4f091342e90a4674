"""The files of a source: `files.SourceFiles` lists and reads them, and `names` interprets their names.

`archives` unpacks zip and tar files, and `scenes` joins the files that make up one image.
"""
