apiVersion: debugjob.dev/v1alpha1
kind: DebugJob
metadata:
  name: lightning
spec:
  image: debugjob-example-lightning:dev
  command: [python, train.py, --nodes, $(WORLD_SIZE)] # Lightning must be told how many pods there are
  clients:
    replicas: 1
