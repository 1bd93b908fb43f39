"""The six layers, named as the Dagster assets. Each reads only the one above it, and knows no driver."""
