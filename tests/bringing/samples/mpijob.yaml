apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: fit}
spec:
  slotsPerWorker: 1
  runPolicy: {cleanPodPolicy: Running}
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: fit:1
              command: [mpirun, -np, "2", -x, NCCL_DEBUG=INFO, -x, MODE, -x, PATH, python3, fit.py, -x, "1"]
              env: [{name: MODE, value: quick}]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - {name: worker, image: fit:1, command: [/usr/sbin/sshd, -De]}
