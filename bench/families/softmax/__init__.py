"""Softmax, as the row family and the dag family."""
