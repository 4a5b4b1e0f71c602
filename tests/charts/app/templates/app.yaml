apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  annotations:
    capabilities: {{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "batch/v1beta1" }}
data:
  version: {{ .Chart.Version | quote }}
  {{- range $key, $value := .Values.settings }}
  {{ $key | quote }}: {{ printf "%T %v" $value $value | quote }}
  {{- end }}
---
{{- $known := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  password: {{ dig "data" "password" (randAlphaNum 24 | b64enc) $known }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      {{- with .Values.simulate }}
      annotations: {simulate: {{ . }}}
      {{- end }}
    spec:
      containers:
        - {name: app, image: "app:{{ .Chart.Version }}"}
{{- range .Values.extra }}
---
{{ . }}
{{- end }}
{{- with .Values.fail }}{{ fail (printf "cannot use %s" .) }}{{ end }}
