## evictguard's settings. Every key is optional, and the values shown are the defaults.
## To change one, remove the `#` before it and before its section. Then run `evictguard config check`.

## report: say what it would do. evict: use the Eviction API. enforce: also hold, override and signal.
#mode: report

## Keeps the guard's status and history on its Node, for `evictguard status --all-nodes` and `evictguard history`.
#publishStatus: true

## The guard's own lines, which hold beside kubelet's: an amount such as 256Mi, a percentage, or 0 for none.
## Without a value, each scales with the node.
#floors:
#  memory:
#  disk:
#  inodes:
#  pids:

#timing:
## In evict mode, how long before kubelet's hard line a pod is evicted. 0s waits for the line itself, in every mode.
#  lead: 4s
## The guard never acts further from a line than this percentage of capacity.
#  maxMarginPercent: 4
## The longest that a victim is given to shut down.
#  maxGrace: 10s
## How long the node's taint stays after an eviction.
#  steerFor: 3m

## Once this many workloads have lost a pod in ten minutes, no steady pod makes room or stands in.
#maxVictims: 6

## Any of shield, reserve, trim, hold, evict, stand-in, steer, override and signal.
#disabledRungs: []

## Pods to protect beside critical pods and networking add-ons.
#protect:
## For example: [{namespace: storage, labels: {app: csi-node}}]
#  selectors: []
#  priorityClasses: []
## Further namespaces in which an add-on's labels are believed.
#  trustedNamespaces: []

## Only for nodes on which kubelet's settings cannot be found.
#kubelet:
## For example: ["--config=/var/lib/kubelet/config.yaml"]
#  flags:
## For example: /var/lib/containerd
#  runtimeRoot:

## The settings above take effect when this file is saved. Those below need a restart.

## Where /metrics, /healthz and /readyz are served.
#listen: 127.0.0.1:9857

## Without a value: the running kubelet's node name, its kubeconfig, and the server named there.
#node:
#kubeconfig:
#apiServer:

#recorder:
#  directory: /var/lib/evictguard
## The oldest recordings are deleted to stay under this. 0 turns the recorder off.
#  maxSizeMib: 32
