"""What became slower between two runs."""
