"""DAP framing and our own messages. No I/O; loads in the user's Python (3.9+)."""
