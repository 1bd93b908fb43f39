"""What the pipeline loads and stores: tables, columns, tenants, batches and object keys. Nothing here does I/O."""
