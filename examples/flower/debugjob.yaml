apiVersion: debugjob.dev/v1alpha1
kind: DebugJob
metadata:
  name: flower
spec:
  image: debugjob-example-flower:dev
  successPolicy: Federator # SuperNodes never end by themselves
  env:
    - {name: FLWR_TELEMETRY_ENABLED, value: "0"}
    - {name: FLWR_DISABLE_UPDATE_CHECK, value: "1"}
    - {name: FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION, value: "1"}
    - {name: FLWR_HOME, value: /tmp/flower-$(MASTER_PORT)-$(RANK)}
  federator:
    command: [sh, federator.sh]
  clients:
    replicas: 2
    command: [flower-supernode, --insecure]
    args:
      - --superlink=$(MASTER_ADDR):$(MASTER_PORT)
      - --node-config=partition-id=$(DEBUGJOB_CLIENT_INDEX) num-partitions=$(DEBUGJOB_CLIENT_COUNT)
      - --port=1909$(RANK) # in a local run, each needs its own
