"""Sequence packing: items end to end, in rows of one length."""
