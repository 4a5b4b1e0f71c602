# Fill in the Secret and the image, and put this in /var/lib/rancher/k3s/server/manifests on a k3s server.
#
# k3s applies that folder again at each start. If the folder held the agent's DaemonSet or a
# HelmChart, that would undo the agent's upgrades of itself. This file therefore has a Job, which
# installs the agent as a Helm release only if it is not installed yet.
apiVersion: v1
kind: Namespace
metadata:
  name: towline-system
  # The Job below and bare mode use the node's network, which only this level of PodSecurity allows.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: Secret
metadata: {name: towline-install, namespace: towline-system}
stringData:
  # You can set any of agent-chart's values here.
  values.yaml: |
    hub: {url: "https://hub.example.com:8443"}
    clusterName: shop-17
    token: TOKEN
    # Set no tag here. A tag would keep the agent at this version when a profile brings a newer
    # chart.
    image: {repository: towline}
    # Bare mode is for a server that runs with --flannel-backend=none. On other servers, leave it
    # out.
    bare:
      enabled: true
      apiServer: {host: 127.0.0.1, port: 6444}
    # Renewing the Lease only every 30 seconds reduces the wear on flash storage.
    lease: {interval: 30s}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: towline-install, namespace: towline-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: towline-install}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: towline-install, namespace: towline-system}
---
apiVersion: batch/v1
kind: Job
metadata: {name: towline-install, namespace: towline-system}
spec:
  backoffLimit: 1000
  template:
    spec:
      serviceAccountName: towline-install
      restartPolicy: OnFailure
      # The Job uses the node's network, so that it works before there is a pod network.
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: install
          image: towline:0.1.0
          args: [site, install, /agent-chart, --values=/site/values.yaml]
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
            - {name: KUBERNETES_SERVICE_PORT, value: "6444"}
          volumeMounts: [{name: site, mountPath: /site}]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - {name: site, secret: {secretName: towline-install}}
