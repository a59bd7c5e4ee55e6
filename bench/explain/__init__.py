"""Says where a profiled program's GPU sat idle, why, and what graphs would save."""
