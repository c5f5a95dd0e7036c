"""What the log has taught: extraction, matching, recall and forgetting."""
