# Follows a version range in a private OCI registry, on every shop outside the canary ring.
# The Secret stays at the hub: agents get charts from the hub, and never see it.
apiVersion: v1
kind: Secret
metadata:
  name: registry-login
stringData:
  username: towline
  password: replace-me
---
apiVersion: config.projectsveltos.io/v1beta1
kind: ClusterProfile
metadata:
  name: till
spec:
  clusterSelector:
    matchLabels:
      site: shop
    matchExpressions:
      - {key: ring, operator: NotIn, values: [canary]}
  helmCharts:
    - repositoryURL: oci://registry.example.com/charts
      chartName: till
      chartVersion: ">=2.3 <3"
      releaseName: till
      releaseNamespace: shop
      registryCredentialsConfig:
        credentials:
          name: registry-login
      options:
        timeout: 10m
