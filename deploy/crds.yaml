# Made from charts/tfrun-operator by deploy/render.sh. docs/operator.md says how to use it.
---
# Source: tfrun-operator/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tfjobs.kubeflow.org
  labels:
    tfrun/crd: "1"
  annotations:
    # Deleting a CRD deletes every job.
    helm.sh/resource-policy: keep
spec:
  group: kubeflow.org
  scope: Namespaced
  names:
    kind: TFJob
    plural: tfjobs
    singular: tfjob
    categories: [alltfjobs]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: State, type: string, jsonPath: ".status.conditions[-1:].type"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, priority: 1, jsonPath: ".status.conditions[-1:].reason"}
        - {name: Message, type: string, priority: 1, jsonPath: ".status.conditions[-1:].message"}
      schema: &schema
        openAPIV3Schema:
          # Keys may come in any letter case, so nothing is pruned, and what seems to be missing is left to the operator.
          type: object
          description: A distributed TensorFlow job.
          required: [spec]
          x-kubernetes-validations:
            # Judged at creation only, so that a job which another operator accepted can still be given a status.
            - rule: oldSelf.hasValue() || size(self.metadata.name) <= 63 && self.metadata.name.matches('^[a-z][^.]*$')
              optionalOldSelf: true
              message: >-
                metadata.name begins the names of services, so it needs up to 63 lower-case letters, digits and dashes,
                with a letter first
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs) || self.spec.tfReplicaSpecs.all(role,
                size(self.metadata.name) + size(role) + 2
                + size(string(self.spec.tfReplicaSpecs[role].?replicas.orValue(1) - 1)) <= 63)
              optionalOldSelf: true
              message: metadata.name is too long. With -ROLE-INDEX after it, it must fit in 63 characters
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs) || size(self.spec.tfReplicaSpecs) == 0
                || self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() in ['chief', 'master', 'worker'])
              optionalOldSelf: true
              message: spec.tfReplicaSpecs has no Chief, Master or Worker, so nothing would train. Add one
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs)
                || !self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() == 'chief')
                || !self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() == 'master')
              optionalOldSelf: true
              message: spec.tfReplicaSpecs has both Chief and Master, which are two names for one role. Keep one
          properties:
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - rule: has(self.runPolicy.managedBy) == has(oldSelf.runPolicy.managedBy)
                  message: runPolicy.managedBy cannot be added or removed
              properties:
                tfReplicaSpecs:
                  description: The replicas of each role. The roles are Chief or Master, Worker, PS and Evaluator.
                  type: object
                  # Kubeflow's Python client cannot list a namespace in which one job lacks this or runPolicy.
                  default: {}
                  maxProperties: 16
                  additionalProperties: &replica
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      replicas: &count {type: integer, format: int32, minimum: 0}
                      restartPolicy:
                        description: Never, OnFailure, Always or ExitCode.
                        type: string
                        pattern: (?i)^(Never|OnFailure|Always|ExitCode|)$
                      tfReplicaType: {type: string, description: The role of an entry in a list. The default is MASTER.}
                      tfPort: {type: integer, minimum: 0, maximum: 65535}
                      template:
                        description: The pod. Its container named tensorflow is the task.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          spec:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              containers:
                                type: array
                                minItems: 1
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                  properties:
                                    name: {type: string}
                                    image: {type: string, minLength: 1}
                replicaSpecs: &listed
                  description: The replicas as a list, as up to v1alpha1.
                  type: array
                  maxItems: 16
                  items: *replica
                replica_specs: *listed
                successPolicy:
                  description: With no chief, AllWorkers waits for every worker. Otherwise worker 0 decides.
                  type: string
                  pattern: (?i)^(AllWorkers|)$
                enableDynamicWorker: {type: boolean, description: Lets the number of workers change while the job runs.}
                runPolicy:
                  type: object
                  default: {}
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    cleanPodPolicy: &clean
                      description: Which pods are deleted at the end. None, Running or All.
                      type: string
                      pattern: (?i)^(None|Running|All|)$
                    backoffLimit: *count
                    activeDeadlineSeconds: &deadline {type: integer, format: int64, minimum: 1}
                    ttlSecondsAfterFinished: *count
                    suspend: {type: boolean, description: Removes the job's pods until it is false again.}
                    managedBy:
                      type: string
                      enum: [kubeflow.org/training-operator, kueue.x-k8s.io/multikueue]
                      x-kubernetes-validations: [{rule: self == oldSelf, message: managedBy cannot be changed}]
                    schedulingPolicy:
                      description: What goes into the job's PodGroup.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        minAvailable: *count
                        queue:
                          type: string
                          maxLength: 253
                          x-kubernetes-validations: [{rule: self == oldSelf, message: queue cannot be changed}]
                        priorityClass: {type: string}
                        scheduleTimeoutSeconds: *count
                # Where these stood before runPolicy.
                cleanPodPolicy: *clean
                cleanupPodPolicy: *clean
                backoffLimit: *count
                activeDeadlineSeconds: *deadline
                ttlSecondsAfterFinished: *count
                tfImage: {type: string, description: The image of TensorBoard and of a PS that has no template.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
    - name: v1beta2
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
    - name: v1beta1
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
    - name: v1alpha2
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
    - name: v1alpha1
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
---
# Source: tfrun-operator/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tfjobs.tensorflow.org
  labels:
    tfrun/crd: "1"
  annotations:
    # Deleting a CRD deletes every job.
    helm.sh/resource-policy: keep
spec:
  group: tensorflow.org
  scope: Namespaced
  names:
    kind: TfJob
    plural: tfjobs
    singular: tfjob
    categories: [alltfjobs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: State, type: string, jsonPath: ".status.conditions[-1:].type"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, priority: 1, jsonPath: ".status.conditions[-1:].reason"}
        - {name: Message, type: string, priority: 1, jsonPath: ".status.conditions[-1:].message"}
      schema: &schema
        openAPIV3Schema:
          # Keys may come in any letter case, so nothing is pruned, and what seems to be missing is left to the operator.
          type: object
          description: A distributed TensorFlow job.
          required: [spec]
          x-kubernetes-validations:
            # Judged at creation only, so that a job which another operator accepted can still be given a status.
            - rule: oldSelf.hasValue() || size(self.metadata.name) <= 63 && self.metadata.name.matches('^[a-z][^.]*$')
              optionalOldSelf: true
              message: >-
                metadata.name begins the names of services, so it needs up to 63 lower-case letters, digits and dashes,
                with a letter first
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs) || self.spec.tfReplicaSpecs.all(role,
                size(self.metadata.name) + size(role) + 2
                + size(string(self.spec.tfReplicaSpecs[role].?replicas.orValue(1) - 1)) <= 63)
              optionalOldSelf: true
              message: metadata.name is too long. With -ROLE-INDEX after it, it must fit in 63 characters
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs) || size(self.spec.tfReplicaSpecs) == 0
                || self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() in ['chief', 'master', 'worker'])
              optionalOldSelf: true
              message: spec.tfReplicaSpecs has no Chief, Master or Worker, so nothing would train. Add one
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs)
                || !self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() == 'chief')
                || !self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() == 'master')
              optionalOldSelf: true
              message: spec.tfReplicaSpecs has both Chief and Master, which are two names for one role. Keep one
          properties:
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - rule: has(self.runPolicy.managedBy) == has(oldSelf.runPolicy.managedBy)
                  message: runPolicy.managedBy cannot be added or removed
              properties:
                tfReplicaSpecs:
                  description: The replicas of each role. The roles are Chief or Master, Worker, PS and Evaluator.
                  type: object
                  # Kubeflow's Python client cannot list a namespace in which one job lacks this or runPolicy.
                  default: {}
                  maxProperties: 16
                  additionalProperties: &replica
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      replicas: &count {type: integer, format: int32, minimum: 0}
                      restartPolicy:
                        description: Never, OnFailure, Always or ExitCode.
                        type: string
                        pattern: (?i)^(Never|OnFailure|Always|ExitCode|)$
                      tfReplicaType: {type: string, description: The role of an entry in a list. The default is MASTER.}
                      tfPort: {type: integer, minimum: 0, maximum: 65535}
                      template:
                        description: The pod. Its container named tensorflow is the task.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          spec:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              containers:
                                type: array
                                minItems: 1
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                  properties:
                                    name: {type: string}
                                    image: {type: string, minLength: 1}
                replicaSpecs: &listed
                  description: The replicas as a list, as up to v1alpha1.
                  type: array
                  maxItems: 16
                  items: *replica
                replica_specs: *listed
                successPolicy:
                  description: With no chief, AllWorkers waits for every worker. Otherwise worker 0 decides.
                  type: string
                  pattern: (?i)^(AllWorkers|)$
                enableDynamicWorker: {type: boolean, description: Lets the number of workers change while the job runs.}
                runPolicy:
                  type: object
                  default: {}
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    cleanPodPolicy: &clean
                      description: Which pods are deleted at the end. None, Running or All.
                      type: string
                      pattern: (?i)^(None|Running|All|)$
                    backoffLimit: *count
                    activeDeadlineSeconds: &deadline {type: integer, format: int64, minimum: 1}
                    ttlSecondsAfterFinished: *count
                    suspend: {type: boolean, description: Removes the job's pods until it is false again.}
                    managedBy:
                      type: string
                      enum: [kubeflow.org/training-operator, kueue.x-k8s.io/multikueue]
                      x-kubernetes-validations: [{rule: self == oldSelf, message: managedBy cannot be changed}]
                    schedulingPolicy:
                      description: What goes into the job's PodGroup.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        minAvailable: *count
                        queue:
                          type: string
                          maxLength: 253
                          x-kubernetes-validations: [{rule: self == oldSelf, message: queue cannot be changed}]
                        priorityClass: {type: string}
                        scheduleTimeoutSeconds: *count
                # Where these stood before runPolicy.
                cleanPodPolicy: *clean
                cleanupPodPolicy: *clean
                backoffLimit: *count
                activeDeadlineSeconds: *deadline
                ttlSecondsAfterFinished: *count
                tfImage: {type: string, description: The image of TensorBoard and of a PS that has no template.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
# Source: tfrun-operator/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: latetfjobs.tensorflow.org
  labels:
    tfrun/crd: "1"
  annotations:
    # Deleting a CRD deletes every job.
    helm.sh/resource-policy: keep
spec:
  group: tensorflow.org
  scope: Namespaced
  names:
    kind: TFJob
    plural: latetfjobs
    singular: latetfjob
    categories: [alltfjobs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: State, type: string, jsonPath: ".status.conditions[-1:].type"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, priority: 1, jsonPath: ".status.conditions[-1:].reason"}
        - {name: Message, type: string, priority: 1, jsonPath: ".status.conditions[-1:].message"}
      schema: &schema
        openAPIV3Schema:
          # Keys may come in any letter case, so nothing is pruned, and what seems to be missing is left to the operator.
          type: object
          description: A distributed TensorFlow job.
          required: [spec]
          x-kubernetes-validations:
            # Judged at creation only, so that a job which another operator accepted can still be given a status.
            - rule: oldSelf.hasValue() || size(self.metadata.name) <= 63 && self.metadata.name.matches('^[a-z][^.]*$')
              optionalOldSelf: true
              message: >-
                metadata.name begins the names of services, so it needs up to 63 lower-case letters, digits and dashes,
                with a letter first
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs) || self.spec.tfReplicaSpecs.all(role,
                size(self.metadata.name) + size(role) + 2
                + size(string(self.spec.tfReplicaSpecs[role].?replicas.orValue(1) - 1)) <= 63)
              optionalOldSelf: true
              message: metadata.name is too long. With -ROLE-INDEX after it, it must fit in 63 characters
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs) || size(self.spec.tfReplicaSpecs) == 0
                || self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() in ['chief', 'master', 'worker'])
              optionalOldSelf: true
              message: spec.tfReplicaSpecs has no Chief, Master or Worker, so nothing would train. Add one
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs)
                || !self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() == 'chief')
                || !self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() == 'master')
              optionalOldSelf: true
              message: spec.tfReplicaSpecs has both Chief and Master, which are two names for one role. Keep one
          properties:
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - rule: has(self.runPolicy.managedBy) == has(oldSelf.runPolicy.managedBy)
                  message: runPolicy.managedBy cannot be added or removed
              properties:
                tfReplicaSpecs:
                  description: The replicas of each role. The roles are Chief or Master, Worker, PS and Evaluator.
                  type: object
                  # Kubeflow's Python client cannot list a namespace in which one job lacks this or runPolicy.
                  default: {}
                  maxProperties: 16
                  additionalProperties: &replica
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      replicas: &count {type: integer, format: int32, minimum: 0}
                      restartPolicy:
                        description: Never, OnFailure, Always or ExitCode.
                        type: string
                        pattern: (?i)^(Never|OnFailure|Always|ExitCode|)$
                      tfReplicaType: {type: string, description: The role of an entry in a list. The default is MASTER.}
                      tfPort: {type: integer, minimum: 0, maximum: 65535}
                      template:
                        description: The pod. Its container named tensorflow is the task.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          spec:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              containers:
                                type: array
                                minItems: 1
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                  properties:
                                    name: {type: string}
                                    image: {type: string, minLength: 1}
                replicaSpecs: &listed
                  description: The replicas as a list, as up to v1alpha1.
                  type: array
                  maxItems: 16
                  items: *replica
                replica_specs: *listed
                successPolicy:
                  description: With no chief, AllWorkers waits for every worker. Otherwise worker 0 decides.
                  type: string
                  pattern: (?i)^(AllWorkers|)$
                enableDynamicWorker: {type: boolean, description: Lets the number of workers change while the job runs.}
                runPolicy:
                  type: object
                  default: {}
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    cleanPodPolicy: &clean
                      description: Which pods are deleted at the end. None, Running or All.
                      type: string
                      pattern: (?i)^(None|Running|All|)$
                    backoffLimit: *count
                    activeDeadlineSeconds: &deadline {type: integer, format: int64, minimum: 1}
                    ttlSecondsAfterFinished: *count
                    suspend: {type: boolean, description: Removes the job's pods until it is false again.}
                    managedBy:
                      type: string
                      enum: [kubeflow.org/training-operator, kueue.x-k8s.io/multikueue]
                      x-kubernetes-validations: [{rule: self == oldSelf, message: managedBy cannot be changed}]
                    schedulingPolicy:
                      description: What goes into the job's PodGroup.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        minAvailable: *count
                        queue:
                          type: string
                          maxLength: 253
                          x-kubernetes-validations: [{rule: self == oldSelf, message: queue cannot be changed}]
                        priorityClass: {type: string}
                        scheduleTimeoutSeconds: *count
                # Where these stood before runPolicy.
                cleanPodPolicy: *clean
                cleanupPodPolicy: *clean
                backoffLimit: *count
                activeDeadlineSeconds: *deadline
                ttlSecondsAfterFinished: *count
                tfImage: {type: string, description: The image of TensorBoard and of a PS that has no template.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
# Source: tfrun-operator/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tfjobs.mlkube.io
  labels:
    tfrun/crd: "1"
  annotations:
    # Deleting a CRD deletes every job.
    helm.sh/resource-policy: keep
spec:
  group: mlkube.io
  scope: Namespaced
  names:
    kind: TfJob
    plural: tfjobs
    singular: tfjob
    categories: [alltfjobs]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: State, type: string, jsonPath: ".status.conditions[-1:].type"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, priority: 1, jsonPath: ".status.conditions[-1:].reason"}
        - {name: Message, type: string, priority: 1, jsonPath: ".status.conditions[-1:].message"}
      schema: &schema
        openAPIV3Schema:
          # Keys may come in any letter case, so nothing is pruned, and what seems to be missing is left to the operator.
          type: object
          description: A distributed TensorFlow job.
          required: [spec]
          x-kubernetes-validations:
            # Judged at creation only, so that a job which another operator accepted can still be given a status.
            - rule: oldSelf.hasValue() || size(self.metadata.name) <= 63 && self.metadata.name.matches('^[a-z][^.]*$')
              optionalOldSelf: true
              message: >-
                metadata.name begins the names of services, so it needs up to 63 lower-case letters, digits and dashes,
                with a letter first
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs) || self.spec.tfReplicaSpecs.all(role,
                size(self.metadata.name) + size(role) + 2
                + size(string(self.spec.tfReplicaSpecs[role].?replicas.orValue(1) - 1)) <= 63)
              optionalOldSelf: true
              message: metadata.name is too long. With -ROLE-INDEX after it, it must fit in 63 characters
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs) || size(self.spec.tfReplicaSpecs) == 0
                || self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() in ['chief', 'master', 'worker'])
              optionalOldSelf: true
              message: spec.tfReplicaSpecs has no Chief, Master or Worker, so nothing would train. Add one
            - rule: >-
                oldSelf.hasValue() || !has(self.spec.tfReplicaSpecs)
                || !self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() == 'chief')
                || !self.spec.tfReplicaSpecs.exists(role, role.lowerAscii() == 'master')
              optionalOldSelf: true
              message: spec.tfReplicaSpecs has both Chief and Master, which are two names for one role. Keep one
          properties:
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - rule: has(self.runPolicy.managedBy) == has(oldSelf.runPolicy.managedBy)
                  message: runPolicy.managedBy cannot be added or removed
              properties:
                tfReplicaSpecs:
                  description: The replicas of each role. The roles are Chief or Master, Worker, PS and Evaluator.
                  type: object
                  # Kubeflow's Python client cannot list a namespace in which one job lacks this or runPolicy.
                  default: {}
                  maxProperties: 16
                  additionalProperties: &replica
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      replicas: &count {type: integer, format: int32, minimum: 0}
                      restartPolicy:
                        description: Never, OnFailure, Always or ExitCode.
                        type: string
                        pattern: (?i)^(Never|OnFailure|Always|ExitCode|)$
                      tfReplicaType: {type: string, description: The role of an entry in a list. The default is MASTER.}
                      tfPort: {type: integer, minimum: 0, maximum: 65535}
                      template:
                        description: The pod. Its container named tensorflow is the task.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          spec:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              containers:
                                type: array
                                minItems: 1
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                  properties:
                                    name: {type: string}
                                    image: {type: string, minLength: 1}
                replicaSpecs: &listed
                  description: The replicas as a list, as up to v1alpha1.
                  type: array
                  maxItems: 16
                  items: *replica
                replica_specs: *listed
                successPolicy:
                  description: With no chief, AllWorkers waits for every worker. Otherwise worker 0 decides.
                  type: string
                  pattern: (?i)^(AllWorkers|)$
                enableDynamicWorker: {type: boolean, description: Lets the number of workers change while the job runs.}
                runPolicy:
                  type: object
                  default: {}
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    cleanPodPolicy: &clean
                      description: Which pods are deleted at the end. None, Running or All.
                      type: string
                      pattern: (?i)^(None|Running|All|)$
                    backoffLimit: *count
                    activeDeadlineSeconds: &deadline {type: integer, format: int64, minimum: 1}
                    ttlSecondsAfterFinished: *count
                    suspend: {type: boolean, description: Removes the job's pods until it is false again.}
                    managedBy:
                      type: string
                      enum: [kubeflow.org/training-operator, kueue.x-k8s.io/multikueue]
                      x-kubernetes-validations: [{rule: self == oldSelf, message: managedBy cannot be changed}]
                    schedulingPolicy:
                      description: What goes into the job's PodGroup.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        minAvailable: *count
                        queue:
                          type: string
                          maxLength: 253
                          x-kubernetes-validations: [{rule: self == oldSelf, message: queue cannot be changed}]
                        priorityClass: {type: string}
                        scheduleTimeoutSeconds: *count
                # Where these stood before runPolicy.
                cleanPodPolicy: *clean
                cleanupPodPolicy: *clean
                backoffLimit: *count
                activeDeadlineSeconds: *deadline
                ttlSecondsAfterFinished: *count
                tfImage: {type: string, description: The image of TensorBoard and of a PS that has no template.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
