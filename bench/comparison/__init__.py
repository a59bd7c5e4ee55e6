"""Stream against graph for a user's own Python callables."""
