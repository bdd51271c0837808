"""What a dataset looks like on storage. docs/format.md specifies it."""
