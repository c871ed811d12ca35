"""Lays local source over a job's pods, and reruns it in place."""
