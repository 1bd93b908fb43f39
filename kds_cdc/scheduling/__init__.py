"""What runs when: sweeps, their jobs, replays and the ingestion of files."""
