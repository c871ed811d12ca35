"""What is known about a job, as the user's machine holds it: gathered by `targets`, and judged by `diagnose`."""
