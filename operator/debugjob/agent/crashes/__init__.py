"""Holds a crash for a debugger, also when the program catches it, cleans up after it, or has it in a worker."""
