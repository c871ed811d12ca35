apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: set}
spec:
  failurePolicy: {maxRestarts: 3}
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              containers:
                - name: trainer
                  image: set:1
                  command: [torchrun, --nproc_per_node=2, --master_addr=set-workers-0-0.set, train.py]
                  env:
                    - {name: MASTER_ADDR, value: set-workers-0-0.set}
                    - name: INDEX
                      valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
