# oc process -f deploy/openshift-template.yaml -p WORKERS=4 | oc apply -f -
apiVersion: template.openshift.io/v1
kind: Template
metadata:
  name: tfjob
  annotations:
    description: Submits a TFJob whose workers all run one command.
labels:
  template: tfjob
message: "Follow it with: tfrun logs -f ${NAME}"
parameters:
  - name: NAME
    generate: expression
    from: train-[a-z0-9]{5}
  - name: IMAGE
    value: tensorflow/tensorflow:2.22.0
  - name: WORKERS
    value: "2"
  - name: COMMAND
    description: Run by /bin/sh in every worker. The default has the workers count one another.
    value: >-
      python -c "import tensorflow as tf;
      s = tf.distribute.MultiWorkerMirroredStrategy();
      print('workers:', int(s.reduce('SUM', s.run(lambda: tf.constant(1.0)), axis=None)))"
objects:
  - apiVersion: kubeflow.org/v1
    kind: TFJob
    metadata:
      name: ${NAME}
      annotations:
        tfrun/group-restart: "true"
    spec:
      successPolicy: AllWorkers
      runPolicy:
        backoffLimit: 3
      tfReplicaSpecs:
        Worker:
          replicas: ${{WORKERS}}
          restartPolicy: ExitCode
          template:
            spec:
              containers:
                - name: tensorflow
                  image: ${IMAGE}
                  command: [/bin/sh, -c, "${COMMAND}"]
                  # OpenShift picks a user that has no home.
                  env: [{name: HOME, value: /tmp}]
