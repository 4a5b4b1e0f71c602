replicas: 1
# Goes into the ConfigMap, as templates see it.
settings: {}
# Whole objects, as YAML text.
extra: []
# Each is {name, event, weight, policy, simulate}.
hooks: []
