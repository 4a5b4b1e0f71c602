# The addresses that agents and operators dial, as HOST:PORT.
advertise: []
# Each is FROM=TO: repository URLs that start with FROM are fetched from TO.
chartMirrors: []

image:
  registry: ""
  repository: towline
  # The chart's appVersion if empty.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Each is {name: SECRET}.
imagePullSecrets: []

# Whatever is in front of it must pass TLS through.
service:
  type: ClusterIP
  port: 8443
  # Chosen by Kubernetes if 0.
  nodePort: 0
  annotations: {}

# For sites behind a proxy that inspects TLS, or a cluster whose only way in ends TLS. It must pass WebSockets on, and
# let them be idle for longer than 25 s. wss://HOST/PATH is advertised after the addresses in `advertise`.
ingress:
  enabled: false
  host: ""
  path: /
  className: ""
  # The Secret with the host's certificate. If empty, the ingress controller's own.
  tlsSecret: ""
  annotations: {}

# Copies this cluster's ClusterProfiles and Cluster API clusters to the hub. It can read every Secret here.
bridge:
  enabled: false
  # A Secret whose key `config.yaml` is an operator config; RELEASE-bridge if empty. The pod waits until it exists.
  existingSecret: ""
  # This release's Service if empty.
  hubUrl: ""
  # Values of agent-chart, for clusters that ask for the agent. They get this chart's image unless these name another.
  agentValues: {}
  # More RBAC rules: `get` for the kinds in templateResourceRefs.
  extraRules: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}

# More than one need a database.
replicas: 1
database:
  # A Secret whose key `url` is postgres://... With it, the hub uses no volume.
  existingSecret: ""
keys:
  # With a database: a Secret with `ca.pem` and `data.key`, from `towline hub init-keys` or `towline restore`.
  # An empty database is taken for a lost one if these are over a week old; see "A lost database" in docs/hub.md.
  existingSecret: ""

# Without a database, the volume holds the keys and SQLite, and `helm uninstall` keeps it.
persistence:
  size: 10Gi
  # The cluster's default if empty.
  storageClass: ""
  existingClaim: ""

proxy:
  # A proxy on the way to chart repositories, with credentials if it needs them.
  url: ""
  noProxy: ""
# CA certificates in PEM to trust beside the public ones, for chart repositories.
extraCAs: ""

log:
  level: info
  # text or json
  format: text

metrics:
  port: 9744
podMonitor:
  enabled: false
  interval: 60s
  labels: {}

# Add 100 MiB for each thousand clusters.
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
  # Otherwise each start would make the keys readable by the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
extraEnv: []
