# Gives every Cluster with the label `monitoring: enabled` a namespace and a ConfigMap, and follows later edits.
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: monitoring
spec:
  clusterSelector:
    matchLabels:
      monitoring: enabled
  strategy: Reconcile
  resources:
  - {kind: ConfigMap, name: monitoring}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: monitoring
data:
  manifests.yaml: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: monitoring
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: settings
      namespace: monitoring
    data:
      interval: 30s
