"""Finds a job's ranks, on a cluster or in a local run, and opens streams to them."""
