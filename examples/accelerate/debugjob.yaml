apiVersion: debugjob.dev/v1alpha1
kind: DebugJob
metadata:
  name: accelerate
spec:
  image: debugjob-example-accelerate:dev
  command: [accelerate, launch, train.py] # DebugJob adds the machine flags
  clients:
    replicas: 1
