# This profile upgrades the agents themselves. Before you apply it, give the hub their chart with
# `towline chart push agent-chart --repository https://charts.example.com`.
apiVersion: config.projectsveltos.io/v1beta1
kind: ClusterProfile
metadata:
  name: towline
spec:
  clusterSelector:
    matchLabels:
      agent: managed
  helmCharts:
    - repositoryURL: https://charts.example.com
      chartName: towline-agent
      chartVersion: 0.1.0
      releaseName: towline
      releaseNamespace: towline-system
      # Each site keeps the values that it was installed with, unless they are set here.
      values: |
        log: {format: json}
      options:
        # If a new pod has not reached the hub within this time, the upgrade is rolled back.
        timeout: 10m
