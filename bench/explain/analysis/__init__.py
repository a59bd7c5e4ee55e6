"""Finds the steps of a timeline, measures them, and estimates what each change would save."""
