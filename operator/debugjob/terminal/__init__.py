"""The terminal debugger: a DAP client with pdb's commands."""
