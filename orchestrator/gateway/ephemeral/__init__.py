"""Tasks: each has sandboxes of its own, which are ready at once and go when it ends."""
