"""Writes editors' files."""
