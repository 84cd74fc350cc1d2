apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: lab
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CLUSTER_KIND, name: lab}
---
apiVersion: v1
kind: Secret
metadata:
  name: boot
  labels: {cluster.x-k8s.io/cluster-name: lab, clusterctl.cluster.x-k8s.io/move: ""}
stringData:
  value: |
    #cloud-config
    runcmd: ["true"]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: brain
  labels: {cluster.x-k8s.io/control-plane: ""}
spec:
  clusterName: lab
  version: v1.34.3
  bootstrap: {dataSecretName: boot}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: MACHINE_KIND, name: brain}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: worker
spec:
  clusterName: lab
  version: v1.34.3
  bootstrap: {dataSecretName: boot}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: MACHINE_KIND, name: worker}
