"""What runs inside each of the user's Python processes (3.9+, standard library only).

It is loaded under the name `_debugjob`, so it cannot clash with a debugjob that the user has installed. What
`start` imports is paid for by every process: no typing, json, re or socket there, and never torch.
"""
