# One valid object of each kind that no example has.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: single}
spec:
  clusterName: in-memory
  version: v1.34.3
  bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: single}}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachine, name: single}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineSet
metadata: {name: set}
spec:
  clusterName: in-memory
  selector: {}
  template:
    spec:
      clusterName: in-memory
      version: v1.34.3
      bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: in-memory-workers}}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachineTemplate, name: in-memory}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDrainRule
metadata: {name: rule}
spec:
  drain: {behavior: Drain}
