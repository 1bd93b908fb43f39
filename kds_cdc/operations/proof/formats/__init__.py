"""The file formats of extracts."""
