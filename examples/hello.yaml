# Installs examples/charts/hello on every cluster labelled env=fv. Give the hub the chart first:
#   towline chart push examples/charts/hello --repository https://charts.example.com
apiVersion: config.projectsveltos.io/v1beta1
kind: ClusterProfile
metadata:
  name: hello
spec:
  clusterSelector:
    matchLabels:
      env: fv
  helmCharts:
    - repositoryURL: https://charts.example.com
      chartName: hello
      chartVersion: 0.1.0
      releaseName: hello
      releaseNamespace: hello
      values: |
        replicas: 2
        greeting: Ahoy from towline
