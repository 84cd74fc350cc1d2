# Replaces the unhealthy workers of in-memory.yaml. For another cluster, change the two names.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: in-memory-workers
spec:
  clusterName: in-memory
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: in-memory-workers
  checks:
    nodeStartupTimeoutSeconds: 600
    unhealthyNodeConditions:
      - type: Ready
        status: Unknown
        timeoutSeconds: 300
      - type: Ready
        status: "False"
        timeoutSeconds: 300
  remediation:
    triggerIf:
      # When more fail at once, the cause is seldom in the machines.
      unhealthyLessThanOrEqualTo: 40%
