"""Runs jobs in order to test something else: a cluster, or where a fault comes in."""
