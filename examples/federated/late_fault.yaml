apiVersion: debugjob.dev/v1alpha1
kind: DebugJob
metadata:
  name: late
spec:
  image: debugjob-example-federated:dev # a local run ignores it
  command: [python, late_fault.py]
  clients:
    replicas: 3
  debug:
    record: [1, 2, 3] # nobody knows yet which client it will be
