apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: pairs}
spec:
  queue: research
  minAvailable: 2
  maxRetry: 4
  priorityClassName: high
  plugins: {env: [], svc: [], pytorch: [--master=head, --worker=crew]}
  tasks:
    - name: crew
      replicas: 2
      template: &pod
        spec:
          hostNetwork: true
          containers:
            - name: trainer
              image: pairs:1
              command: [torchrun, --nproc-per-node, gpu, train.py, --store, "pairs-crew-1.pairs:7000"]
              resources: {limits: {nvidia.com/gpu: 2}}
    - name: head
      replicas: 1
      template: *pod
