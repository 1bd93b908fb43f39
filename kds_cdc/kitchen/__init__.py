"""All that is particular to a kitchen display system: its tables, bump claims, curated SQL and views."""
