"""Tasks, which have sandboxes of their own."""
