{{- if .Values.ingress.enabled }}
{{- $ingress := .Values.ingress }}
{{- $host := required "set ingress.host to the name that sites dial" $ingress.host }}
# The Ingress has a Service of its own. The hub's main Service may be a LoadBalancer, which must not
# expose this plain HTTP port.
apiVersion: v1
kind: Service
metadata:
  name: "{{ .Release.Name }}-web"
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hub.labels" . | nindent 4 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "hub.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: web}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "hub.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: {{ quote $ingress.path }}
            pathType: Prefix
            backend:
              service:
                name: "{{ .Release.Name }}-web"
                port: {name: http}
{{- end }}
