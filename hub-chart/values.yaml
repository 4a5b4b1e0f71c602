# The addresses that agents and operators dial, as HOST:PORT. Put an IPv6 address in brackets.
advertise: []
# Each entry has the form FROM=TO. The hub fetches repository URLs that start with FROM from TO.
chartMirrors: []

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

# The hub checks client certificates itself, so a load balancer in front of this Service must pass
# TLS through.
service:
  type: ClusterIP
  port: 8443
  # If this is 0, Kubernetes chooses the port.
  nodePort: 0
  # If this is empty, the Service has both IPv4 and IPv6 where the cluster does. A LoadBalancer then
  # has only the cluster's first family, because some load balancers give no address to a Service
  # that asks for both. Set PreferDualStack if yours can serve both.
  ipFamilyPolicy: ""
  # The families in order, such as [IPv6, IPv4]. If this is empty, the cluster's order is used.
  ipFamilies: []
  annotations: {}

# Enable the Ingress if sites are behind a proxy that inspects TLS, or if all traffic into this
# cluster has its TLS terminated. The ingress controller must pass WebSockets on, and let them be
# idle for longer than 25 s. The hub advertises wss://HOST/PATH after the addresses in `advertise`.
ingress:
  enabled: false
  host: ""
  path: /
  className: ""
  # The Secret with the host's certificate. If this is empty, the ingress controller uses its
  # default certificate.
  tlsSecret: ""
  annotations: {}

# The bridge copies this cluster's ClusterProfiles and Cluster API clusters to the hub. It can read
# every Secret in this cluster.
bridge:
  enabled: false
  # The Secret that has the bridge's operator config in the key `config.yaml`. If this is empty, the
  # name is RELEASE-bridge. The pod waits until the Secret exists.
  existingSecret: ""
  # The hub's address. If this is empty, the bridge dials this release's Service.
  hubUrl: ""
  # The values of agent-chart for the Cluster API clusters that ask for the agent. Their agents use
  # this chart's image, unless these values name another.
  agentValues: {}
  # Further RBAC rules for the bridge. It needs `get` on each kind that a profile names in
  # templateResourceRefs.
  extraRules: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}

# More than one replica needs a PostgreSQL database; see `database`.
replicas: 1
database:
  # The Secret that has a postgres:// URL in the key `url`. If this is set, the hub keeps its data
  # in PostgreSQL and uses no volume.
  existingSecret: ""
keys:
  # A hub on PostgreSQL needs a Secret with the files `ca.pem` and `data.key`, which
  # `towline hub init-keys` or `towline restore` makes. If these keys are over a week old and the
  # database is empty, the hub assumes that it has lost its data and refuses to start. See "A lost
  # database" in docs/hub.md.
  existingSecret: ""

# Where the images for sites are kept. If `url` is empty, they are on the volume below, or with
# PostgreSQL in each pod until it ends. See docs/images.md.
blobStore:
  # An S3-compatible bucket, as s3://BUCKET or s3://BUCKET/PREFIX.
  url: ""
  # A Secret whose keys become environment variables, such as AWS_ENDPOINT_URL, AWS_REGION,
  # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  existingSecret: ""

# Without PostgreSQL, a volume holds the hub's keys, its SQLite database and its images.
# `helm uninstall` keeps the volume.
persistence:
  size: 10Gi
  # If this is empty, the cluster's default storage class is used.
  storageClass: ""
  existingClaim: ""

proxy:
  # The proxy through which the hub reaches chart repositories. Put any credentials in the URL.
  url: ""
  # The destinations to reach directly, as in the NO_PROXY of Go programs.
  noProxy: ""
# CA certificates in PEM that the hub trusts for chart repositories, besides the public ones.
extraCAs: ""

log:
  level: info
  # The format is text or json.
  format: text

metrics:
  port: 9744
podMonitor:
  enabled: false
  interval: 60s
  labels: {}

# Add 100 MiB of memory for each thousand clusters.
resources:
  requests: {cpu: 100m, memory: 128Mi}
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
  fsGroup: 65532
  # With the default policy, Kubernetes would make the hub's keys readable by the group at each
  # start.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
extraEnv: []
