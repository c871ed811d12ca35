"""What the evidence says about each rank, before anything is judged."""
