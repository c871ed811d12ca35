apiVersion: debugjob.dev/v1alpha1
kind: DebugJob
metadata:
  name: ddp
spec:
  image: debugjob-example-ddp:dev # a local run ignores it
  command: [python, train.py]
  clients:
    replicas: 3
