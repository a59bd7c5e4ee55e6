"""Proves variants right and times them."""
