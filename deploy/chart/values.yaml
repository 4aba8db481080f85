# report, evict or enforce. Privileges and RBAC grow with it: see docs/security.md.
mode: report

# docs/install.md says how to build and push the image.
image:
  repository: localhost/evictguard
  tag: "" # the chart's appVersion
  digest: "" # wins over the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The API server's URL, such as https://10.0.0.1:6443. Unset, the guard uses the `kubernetes` Service,
# which needs kube-proxy or its replacement.
apiServer: ""

# The guard's config file: see docs/configuration.md.
config: {}

logFormat: text # or json

# Where /metrics, /healthz and /readyz are served, in the node's network.
listen:
  # Unset: 127.0.0.1, or the node's address with a PodMonitor. On IPv6 nodes, that is "[$(HOST_IP)]".
  address: ""
  port: 9857

podMonitor:
  enabled: false
  interval: 15s
  labels: {}

# The alert rules and the Grafana dashboard. They cover every release, so enable them in only one.
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  namespace: "" # the release's
  labels: {} # grafana_dashboard: "1"

recordings:
  # A directory on the node. A purge empties it, so its name must contain "evictguard".
  hostPath: /var/lib/evictguard
  # Keeps them in the pod instead, where every upgrade deletes them.
  emptyDir: false

# Gives networking pods a critical priority class as they are created, if the API server offers
# MutatingAdmissionPolicy: see docs/audit.md. `auto` does so in evict and enforce mode. Or true, or false.
promote: auto

admissionPolicy:
  # Confines each guard to its own node and that node's pods.
  enabled: true
  # Confines evictions too. The API server then looks at every pod of a namespace for each eviction in it.
  evictions: true

# A Job that takes this release's taints and annotations off the nodes when its guards no longer may.
untaint:
  enabled: true
  # Not every taint, or the Job could be placed on a dead node.
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node.kubernetes.io/memory-pressure, operator: Exists}
    - {key: node.kubernetes.io/disk-pressure, operator: Exists}
    - {key: node.kubernetes.io/pid-pressure, operator: Exists}

# The step before uninstalling: each node is restored and its state deleted, and the guard only reports.
purge: false

# No limits: a guard that is throttled or out of memory fails just when it is needed.
resources:
  requests: {cpu: 50m, memory: 32Mi}

priorityClassName: system-node-critical
# A quota that admits that class, as GKE requires. `auto` makes one outside kube-system. Or true, or false.
resourceQuota: auto
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
maxUnavailable: 10%
# The DaemonSet's whole strategy, such as {type: OnDelete}. It wins over maxUnavailable.
updateStrategy: {}
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Set one to None if the runtime says that / or /run "is not a shared or slave mount": see docs/install.md.
mountPropagation:
  root: HostToContainer
  run: HostToContainer

# Merged over the guard's own security context.
securityContext: {}
