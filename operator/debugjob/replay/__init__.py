"""`debugjob replay`: checks a recording, and makes a local job of one rank from it."""
