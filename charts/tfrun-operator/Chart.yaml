apiVersion: v2
name: tfrun-operator
description: Runs TFJobs of every generation, from mlkube.io/v1beta1 to kubeflow.org/v1.
type: application
version: 0.1.0
appVersion: "0.1.0"
# The schema's rules use optionalOldSelf.
kubeVersion: ">=1.30.0-0"
