"""A whole job as one debug session, served to an editor or to the terminal debugger."""
