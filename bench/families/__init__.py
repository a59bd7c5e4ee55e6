"""Each kind of work that `run` can measure. Only this folder knows their names."""
