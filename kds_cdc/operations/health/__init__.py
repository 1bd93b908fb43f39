"""Whether the pipeline works, and what to do if not: status, alerts, the schema and the quarantine."""
