hub:
  # The hub's address, as https://HOST:PORT or wss://HOST. If you give several, separated by commas,
  # the agent tries them in order.
  url: ""
# The name of this cluster at the hub.
clusterName: ""
# Use this instead of `clusterName` if many sites start from the same machine image. Set either
# `nodeName` or `secret.name`.
clusterNameFrom:
  # Names the cluster after the node on which the agent enrols. The cluster keeps that name, even if
  # the leading agent later runs on another node.
  nodeName: false
  # Reads the name from a Secret in the release's namespace. The pods wait until the Secret exists.
  secret: {name: "", key: clusterName}
# The join token that `towline token create` prints.
token: ""
# Use this instead of `token` to name a Secret in the release's namespace. It must have the key
# `token`, and may have a proxy's URL in the key `proxy`.
existingSecret: ""
# The public key that `towline bundle key` prints. A site that never connects needs this key, and
# needs neither `hub.url` nor a token.
bundleKey: ""

image:
  registry: ""
  repository: towline
  # If this is empty, the tag is the chart's appVersion.
  tag: ""
  # If this is set, the tag is ignored.
  digest: ""
  pullPolicy: IfNotPresent
# Each entry has the form {name: SECRET}.
imagePullSecrets: []

proxy:
  # The http:// or https:// proxy through which the agent reaches the hub. Put any credentials in
  # the URL.
  url: ""
  # The destinations to reach directly, as in the NO_PROXY of Go programs.
  noProxy: ""
# CA certificates in PEM that the agent trusts besides the public ones, for a wss:// hub or an
# https:// proxy. The hub's own CA need not be listed, because the join token pins it.
extraCAs: ""

# Bare mode is for a cluster that has no pod network yet. The agent uses the node's network and DNS,
# and tolerates every taint. If the cluster enforces PodSecurity, the release's namespace needs the
# label pod-security.kubernetes.io/enforce=privileged.
bare:
  enabled: false
  # Set the API server's address if no kube-proxy runs. On k3s, the host 127.0.0.1 and the port 6444
  # work on every node.
  apiServer:
    host: ""
    port: 6443

# With this, the releases' images come from the hub or from bundles, and each pod is its node's
# registry mirror. The pods then run as root on the node's network, and can use containerd's socket.
# If the cluster enforces PodSecurity, the release's namespace needs the label
# pod-security.kubernetes.io/enforce=privileged.
images:
  enabled: false
  # The folder on each node, and the most that it may hold.
  folder: /var/lib/towline/images
  sizeLimit: 20Gi
  # The share of that folder's disk to leave free, so that the kubelet evicts no pod.
  keepFreePercent: 15
  # The most that images may take of the link to the hub, such as 2Mbit. Empty sets no limit.
  downloadRate: ""
  # The mirror's port, which is open only on each node's loopback address.
  port: 9745
  # The port through which the nodes copy images from each other. They must be able to reach it.
  peerPort: 9746
  # k3s has these at /run/k3s/containerd/containerd.sock and
  # /var/lib/rancher/k3s/agent/etc/containerd/certs.d.
  containerd:
    socket: /run/containerd/containerd.sock
    # This must be the `config_path` in containerd's registry settings.
    hostsFolder: /etc/containerd/certs.d

# Lets operators use `towline connect`. The agent then needs the right to impersonate, which cluster-admin has.
allowTunnel: false

rbac:
  create: true
  # If you list any namespaces, the agent has rights only in them and in its own. They must already
  # exist.
  namespaces: []
  # The ClusterRole that the agent is bound to. If this is empty, the role is cluster-admin, or
  # admin if `namespaces` is set.
  clusterRole: ""

lease:
  # How often the leading pod renews its Lease. If that pod dies, a standby takes over after three
  # times this interval.
  interval: 4s

log:
  level: info
  # The format is text or json.
  format: text

metrics:
  # In bare mode and with images, this port is open on each node's address.
  port: 9744
podMonitor:
  enabled: false
  interval: 60s
  labels: {}

resources:
  # There is no memory limit, because rendering a large chart briefly takes much more than this.
  requests: {cpu: 10m, memory: 32Mi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
hostAliases: []
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
extraEnv: []
