"""What a process tells `stacks` and `why`. It reads frames and counters, runs no user code, and sends no values."""
