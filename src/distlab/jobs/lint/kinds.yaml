# The fields of the operators' kinds, from their published CustomResourceDefinitions:
#   PyTorchJob, and MPIJob v1   kubeflow/trainer v1.9.4
#   TrainJob                    kubeflow/trainer v2.3.0
#   MPIJob v2beta1              kubeflow/mpi-operator
#   JobSet                      kubernetes-sigs/jobset
# A value is a JSON type, or the words that are allowed, with | between them. A key that ends
# in ! is required, and * stands for every key. Pods and Jobs go by Kubernetes' own schema.

kubeflow.org/v1 PyTorchJob:
  nprocPerNode: string
  pytorchReplicaSpecs!: &replicas
    "*": {replicas: integer, restartPolicy: string, template: {metadata: object, spec: object}}
  elasticPolicy:
    {minReplicas: integer, maxReplicas: integer, maxRestarts: integer, nProcPerNode: integer,
     rdzvBackend: string, rdzvHost: string, rdzvPort: integer, rdzvId: string, standalone: boolean,
     rdzvConf: [{key: string, value: string}], metrics: array}
  runPolicy: &run
    {activeDeadlineSeconds: integer, backoffLimit: integer, cleanPodPolicy: string, suspend: boolean,
     managedBy: string, ttlSecondsAfterFinished: integer,
     schedulingPolicy: {minAvailable: integer, minResources: object, priorityClass: string,
                        queue: string, scheduleTimeoutSeconds: integer}}

kubeflow.org/v1 MPIJob:
  {mpiReplicaSpecs!: *replicas, runPolicy: *run, slotsPerWorker: integer, mainContainer: string,
   cleanPodPolicy: string}

kubeflow.org/v2beta1 MPIJob:
  {mpiReplicaSpecs!: *replicas, runPolicy: *run, slotsPerWorker: integer, sshAuthMountPath: string,
   mpiImplementation: OpenMPI|Intel|MPICH, launcherCreationPolicy: string, runLauncherAsWorker: boolean}

trainer.kubeflow.org/v1alpha1 TrainJob:
  runtimeRef!: {name!: string, apiGroup: string, kind: string}
  trainer:
    {image: string, command: [string], args: [string], numNodes: integer, numProcPerNode: integer,
     env: &env [{name!: string, value: string, valueFrom: object}],
     resourcesPerNode: {requests: object, limits: object, claims: array}}
  initializer:
    dataset: &source {storageUri: string, env: *env, secretRef: {name: string}}
    model: *source
  runtimePatches: array
  activeDeadlineSeconds: integer
  managedBy: string
  suspend: boolean

jobset.x-k8s.io/v1alpha2 JobSet:
  replicatedJobs:
    - {name!: string, replicas: integer, groupName: string, dependsOn: array,
       template!: {metadata: object, spec: object}}
  network: {enableDNSHostnames: boolean, publishNotReadyAddresses: boolean, subdomain: string}
  coordinator: {replicatedJob!: string, jobIndex: integer, podIndex: integer}
  failurePolicy: {maxRestarts: integer, restartStrategy: string, rules: array}
  successPolicy: {operator!: All|Any, targetReplicatedJobs: [string]}
  startupPolicy: {startupPolicyOrder!: AnyOrder|InOrder}
  volumeClaimPolicies: array
  ttlSecondsAfterFinished: integer
  managedBy: string
  suspend: boolean
