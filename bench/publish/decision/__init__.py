"""Which way of doing a user's work wins, as data and in words."""
