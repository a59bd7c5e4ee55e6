"""Finds all that a user's callables can change, saves it, and puts it back."""
