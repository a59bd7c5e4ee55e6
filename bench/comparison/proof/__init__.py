"""Proves that the graph of one callable does what its calls do, or says why it does not."""
