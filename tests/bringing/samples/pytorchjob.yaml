apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: resnet.v2
  namespace: team
  uid: "1"
spec:
  runPolicy:
    activeDeadlineSeconds: 600
    schedulingPolicy: {queue: fast}
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        spec:
          tolerations: [{key: gpu, operator: Exists}]
          volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
          containers:
            - &container
              name: pytorch
              image: resnet:2
              command: [python, train.py]
              env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}]
              volumeMounts: [{name: data, mountPath: /data}]
              resources: {limits: {cpu: 0.5}}
    Worker:
      replicas: 3
      template:
        spec:
          tolerations: [{key: gpu, operator: Exists}]
          volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
          containers:
            - <<: *container
              resources: {limits: {nvidia.com/gpu: 1}}
status: {}
