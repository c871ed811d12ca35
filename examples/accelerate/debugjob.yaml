apiVersion: debugjob.dev/v1alpha1
kind: DebugJob
metadata:
  name: accelerate
spec:
  image: debugjob-example-accelerate:dev
  # DebugJob adds the machine flags.
  command: [accelerate, launch, --mixed_precision=no, --dynamo_backend=no, --num_cpu_threads_per_process=1, train.py]
  clients:
    replicas: 1
