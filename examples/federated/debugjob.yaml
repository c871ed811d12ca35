apiVersion: debugjob.dev/v1alpha1
kind: DebugJob
metadata:
  name: fedavg
spec:
  image: debugjob-example-federated:dev # a local run ignores it
  command: [python, train.py]
  clients:
    replicas: 3 # ranks 1 to 3; the federator is rank 0
  debug:
    # Training takes seconds, so rank 1 gives you a moment to attach. Raise this, or remove both lines.
    waitFor: [1]
    waitSeconds: 20
