"""Batches over HTTP: what a server and its clients agree on, and the client. None of it needs the `server` extra."""
