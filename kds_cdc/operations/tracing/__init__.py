"""Following one row, or one batch, through the layers."""
