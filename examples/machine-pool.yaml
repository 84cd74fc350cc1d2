# Adds a pool of two workers to in-memory.yaml, one minor release behind so that you can try an upgrade.
# For another cluster, in memory or in Docker, change clusterName in both places.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: extra
spec:
  clusterName: in-memory
  replicas: 2
  template:
    spec:
      clusterName: in-memory
      version: v1.33.4
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfig
          name: extra
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: DevMachinePool
        name: extra
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachinePool
metadata:
  name: extra
spec: {}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata:
  name: extra
spec:
  format: cloud-config
