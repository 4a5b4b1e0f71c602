# This example serves many shops from one profile. It combines shared settings with each shop's own,
# and tries every change on a canary first.
apiVersion: towline.dev/v1
kind: Cluster
metadata:
  name: shop-17
  labels: {kind: shop, ring: canary}
spec:
  variables: {till: 10.0.17.5}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-settings
data:
  values.yaml: |
    replicas: 2
---
apiVersion: config.projectsveltos.io/v1beta1
kind: ClusterProfile
metadata:
  name: shop
spec:
  clusterSelector:
    matchLabels: {kind: shop}
  helmCharts:
    - repositoryURL: https://charts.example.com
      chartName: hello
      chartVersion: 0.1.0
      releaseName: shop
      releaseNamespace: shop
      values: |
        greeting: "{{ .ClusterName }}, till {{ .Cluster.spec.variables.till }}"
      valuesFrom:
        - {kind: ConfigMap, name: shop-settings}
        # A cluster's name can select a Secret only if an operator gave that name, as in the Cluster
        # above, or approved it with `towline cluster approve`.
        - {kind: Secret, name: "{{ .ClusterName }}-login", optional: true}
        - {kind: SiteSecret, name: shop-local, optional: true}
---
apiVersion: towline.dev/v1
kind: Rollout
metadata:
  name: shop
spec:
  profile: shop
  stages:
    - {name: canary, clusterSelector: {matchLabels: {ring: canary}}, soak: 10m}
    - {name: rest, maxUpdate: 10%}
  onFailure: Rollback
