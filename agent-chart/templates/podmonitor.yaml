{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "agent.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "agent.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      {{- if or .Values.bare.enabled (.Values.images).enabled }}
      # On the node's network the pod declares no port, so the address to scrape is built from the pod's IP.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], targetLabel: __address__, regex: "([^:]+)", replacement: "$1:{{ int .Values.metrics.port }}"}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], targetLabel: __address__, regex: "(.*:.*)", replacement: "[$1]:{{ int .Values.metrics.port }}"}
      {{- else }}
      port: metrics
      {{- end }}
{{- end }}
