"""Rows from files, the Hub and TFDS."""
