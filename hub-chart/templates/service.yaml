apiVersion: v1
kind: Service
metadata:
  {{- include "hub.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if .Values.service.ipFamilyPolicy }}
  ipFamilyPolicy: {{ .Values.service.ipFamilyPolicy }}
  {{- else if or (ne .Values.service.type "LoadBalancer") (gt (len (.Values.service.ipFamilies | default list)) 1) }}
  ipFamilyPolicy: PreferDualStack
  {{- end }}
  {{- with .Values.service.ipFamilies }}
  ipFamilies: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "hub.selector" . | nindent 4 }}
  ports:
    # The port is not named grpc, because a service mesh would then try to parse its encrypted
    # traffic.
    - name: tls
      port: {{ int .Values.service.port }}
      targetPort: grpc
      {{- with .Values.service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
