apiVersion: debugjob.dev/v1alpha1
kind: DebugJob
metadata:
  name: torchrun
spec:
  image: debugjob-example-ddp:dev
  command: [torchrun, train.py] # it reads each pod's place from the PET_* variables
  processesPerPod: 2
  clients:
    replicas: 1
