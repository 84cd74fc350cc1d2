# One pool of each API, each with a claim. Infrastructure providers usually make the claims.
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: InClusterIPPool
metadata:
  name: nodes
spec:
  addresses: [192.0.2.10-192.0.2.99]
  excludedAddresses: [192.0.2.32/28]
  prefix: 24
  gateway: 192.0.2.1
---
apiVersion: ipam.cluster.x-k8s.io/v1beta2
kind: IPAddressClaim
metadata:
  name: node-0
spec:
  poolRef:
    apiGroup: ipam.cluster.x-k8s.io
    kind: InClusterIPPool
    name: nodes
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPPool
metadata:
  name: provisioning
spec:
  namePrefix: provisioning
  pools:
    - start: 198.51.100.10
      end: 198.51.100.99
  prefix: 24
  gateway: 198.51.100.1
  dnsServers: [198.51.100.2]
  preAllocations:
    host-0: 198.51.100.20
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPClaim
metadata:
  name: host-0
spec:
  pool:
    name: provisioning
