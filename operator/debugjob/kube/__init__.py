"""The Kubernetes API client and port-forward streams."""
