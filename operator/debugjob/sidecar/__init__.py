"""What stands beside each rank: its debug port and its state."""
