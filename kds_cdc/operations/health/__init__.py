"""Whether it works, and what to do if not: status, doctor, the schema and the quarantine."""
