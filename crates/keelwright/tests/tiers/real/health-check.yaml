apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: workers}
spec:
  clusterName: quick-start
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: quick-start-workers}
  checks:
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 1}
