"""The operator: a pure decision, a work queue, and thin kopf handlers."""
