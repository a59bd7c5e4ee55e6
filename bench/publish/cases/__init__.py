"""A run's cases in tables and sentences."""
