replicas: 1
# Tells the simulated kubelet what to make of the pods.
simulate: ""
# Goes into the ConfigMap, as templates see it.
settings: {}
# Whole objects, as YAML text.
extra: []
# Each is {name, event, weight, policy, simulate}.
hooks: []
