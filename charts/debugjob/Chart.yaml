apiVersion: v2
name: debugjob
description: Debug a federated or distributed PyTorch job like one script
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
