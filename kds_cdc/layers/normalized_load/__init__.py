"""Tenant RAW to load files: typed Parquet, with the privacy rules applied."""
