apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: old}
spec:
  clusterNetwork: {services: {cidrBlocks: []}}
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: DevCluster, name: old}
  controlPlaneRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, name: old}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: DevCluster
metadata: {name: old}
spec: {backend: {inMemory: {}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: DevMachineTemplate
metadata: {name: old}
spec: {template: {spec: {backend: {inMemory: {}}}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: old}
spec:
  replicas: 1
  version: v1.34.3
  rolloutStrategy: {rollingUpdate: {maxSurge: 1}}
  rolloutBefore: {certificatesExpiryDays: 0}
  machineTemplate:
    infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: DevMachineTemplate, name: old}
  kubeadmConfigSpec:
    clusterConfiguration:
      apiServer: {timeoutForControlPlane: 20m}
      dns: {}
      networking: {dnsDomain: cluster.local}
    initConfiguration: {nodeRegistration: {kubeletExtraArgs: {max-pods: "50", v: "2"}}}
    joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {max-pods: "50", v: "2"}}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: old}
spec:
  template:
    spec:
      joinConfiguration: {nodeRegistration: {}}
      diskSetup: {partitions: [{device: /dev/sdb, layout: false, diskLayout: [{percentage: 100}]}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: old}
spec:
  clusterName: old
  replicas: 1
  revisionHistoryLimit: 2
  selector: {matchLabels: {role: worker}}
  strategy: {rollingUpdate: {deletePolicy: Oldest}}
  template:
    metadata: {labels: {role: worker}}
    spec:
      clusterName: old
      version: v1.34.3
      nodeDrainTimeout: 300s
      bootstrap:
        configRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate, name: old}
      infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DevMachineTemplate, name: old}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineHealthCheck
metadata: {name: old}
spec:
  clusterName: old
  selector: {matchLabels: {role: worker}}
  maxUnhealthy: 40%
  nodeStartupTimeout: 15m
  unhealthyConditions: [{type: Ready, status: Unknown, timeout: 300s}]
