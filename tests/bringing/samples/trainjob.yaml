apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: tune}
spec:
  runtimeRef: {name: torch}
  trainer:
    numNodes: 2
    numProcPerNode: auto
    command: [torchrun, tune.py]
    resourcesPerNode: {limits: {nvidia.com/gpu: 4}}
  initializer: {dataset: {storageUri: "s3://data"}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template: {spec: {template: {spec: {containers: [{name: node, image: "torch:2"}]}}}}
