"""What a family must provide, and how the rest of the code finds the families."""
