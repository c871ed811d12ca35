"""Why a job is stuck or dead. `collecting` gathers evidence; the rest is pure."""
