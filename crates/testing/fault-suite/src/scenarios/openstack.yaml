apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackCluster
metadata:
  name: lab
spec:
  identityRef: {name: cloud, cloudName: quick}
  tags: [lab]
  managedSubnets:
  - cidr: 10.6.0.0/24
  managedSecurityGroups: {}
  apiServer:
    managedLoadBalancer: {enabled: true}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: OpenStackFloatingIPPool
metadata:
  name: public
  labels: {cluster.x-k8s.io/cluster-name: lab}
spec:
  identityRef: {name: cloud, cloudName: quick}
  reclaimPolicy: Delete
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackMachine
metadata:
  name: brain
spec:
  image: {filter: {name: node}}
  flavor: {filter: {name: small}}
  rootVolume: {sizeGiB: 10}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackMachine
metadata:
  name: worker
spec:
  image: {filter: {name: node}}
  flavor: {filter: {name: small}}
  floatingIPPoolRef: {kind: OpenStackFloatingIPPool, name: public}
