apiVersion: v2
name: towline-hub
description: The towline hub, which agents dial and operators command
version: 0.1.0
appVersion: 0.1.0
# The suffix -0 admits Kubernetes distributions whose versions look like pre-releases, such as
# v1.32.4-eks-1.
kubeVersion: ">=1.25.0-0"
