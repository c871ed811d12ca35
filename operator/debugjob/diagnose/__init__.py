"""Why a job is stuck or dead. All of it is pure: `model` reads the evidence, `rules` judge it, `render` shows that."""
