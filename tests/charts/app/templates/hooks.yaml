{{- range .Values.hooks }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  annotations:
    helm.sh/hook: {{ .event }}
    helm.sh/hook-weight: {{ .weight | default 0 | quote }}
    {{- with .policy }}
    helm.sh/hook-delete-policy: {{ . }}
    {{- end }}
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        simulate: {{ .simulate | default "success" }}
    spec:
      restartPolicy: Never
      containers:
        - {name: hook, image: hook}
{{- end }}
