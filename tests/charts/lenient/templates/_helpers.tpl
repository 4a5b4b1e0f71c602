{{/* The start of a Deployment with no pods, up to the pod's spec. It takes the name. */}}
{{- define "deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ . }}}
spec:
  replicas: 0
  selector: {matchLabels: {app: {{ . }}}}
  template:
    metadata: {labels: {app: {{ . }}}}
{{- end }}
