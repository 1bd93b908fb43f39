"""Load files to staging: the latest version of each source row, under the source's own names."""
