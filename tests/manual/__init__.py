"""Running the manual, for tests/test_docs.py."""
