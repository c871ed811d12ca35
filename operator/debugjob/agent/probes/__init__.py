"""Watches training for errors that raise nothing. Probes only write facts; diagnose/checks judges them.

They add no collective and, unless a hold is wanted, never wait for a device. See readings.py.
"""
