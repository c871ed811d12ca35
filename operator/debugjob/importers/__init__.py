"""Turns other tools' job files into DebugJobs, listing whatever does not carry over."""
