# The guard shares the node's credentials with kubelet; their user agents tell them apart.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - level: Metadata
    users: ["system:node:node1"]
