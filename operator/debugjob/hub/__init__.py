"""Many debug sessions served as one: a pod's processes in the sidecar, a job's pods on the laptop."""
