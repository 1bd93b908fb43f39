"""`kds-cdc doctor`: uses each back end as the pipeline will. It receives no message, and leaves no object."""
