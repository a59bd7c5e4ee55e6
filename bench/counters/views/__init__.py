"""A record of counters in tables, figures and checks."""
