"""Checks that several callables compute the same."""
