"""The curated tables to Parquet files, by tenant and day."""
