"""What the layers share: jobs, SQL templates, and the warehouse's tables."""
