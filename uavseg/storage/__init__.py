"""Files on a disk or in S3. Nothing here knows about imagery or models.

- `paths.storage_path` gives the one path type, `StoragePath`, for a local path or an s3:// URI.
- `s3` holds the connection, with its retries and error messages, and `mirror` keeps local copies of prefixes.
- `transfer.transfer_all` is the parallel transfer, and `journal.Journal` lets killed work resume.
- `atomic` writes files whole or not at all, and `documents` has the versioned JSON files.
- `workspace` says where things go that the user gave no place for.
"""
