{{- /* A job runs once, so each upgrade makes a new one, and Helm removes the last. */}}
{{- $name := printf "%s-%d" .Release.Name .Release.Revision -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
data:
  train.py: {{ .Files.Get "train.py" | quote }}
---
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: {{ $name }}
  annotations:
    # The workers of a collective cannot go on without one of their number.
    tfrun/group-restart: "true"
spec:
  successPolicy: AllWorkers
  runPolicy:
    backoffLimit: 3
  tfReplicaSpecs:
    Worker:
      replicas: {{ .Values.workers }}
      restartPolicy: ExitCode
      template:
        spec:
          containers:
            - name: tensorflow
              image: {{ quote .Values.image }}
              command: [python, /script/train.py]
              args: {{ toStrings .Values.args | toJson }}
              volumeMounts: [{name: script, mountPath: /script}]
              {{- with .Values.gpus }}
              resources: {limits: {nvidia.com/gpu: {{ . }}}}
              {{- end }}
          volumes: [{name: script, configMap: {name: {{ $name }}}}]
