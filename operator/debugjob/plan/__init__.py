"""A job's spec turned into each rank's command, environment and files. Pure."""
