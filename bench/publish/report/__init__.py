"""The report: one HTML page on one or several runs."""
