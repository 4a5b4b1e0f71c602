apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "agent.metadata" . | nindent 2 }}
{{- if .Values.rbac.create }}
{{- $confined := not (empty .Values.rbac.namespaces) }}
{{- $role := .Values.rbac.clusterRole | default (ternary "admin" "cluster-admin" $confined) }}
{{- range ternary (append .Values.rbac.namespaces .Release.Namespace | uniq) (list "") $confined }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "RoleBinding" "ClusterRoleBinding" $confined }}
metadata:
  {{- /* A binding's roleRef is immutable. The role is part of the name, so that another role makes
         a new binding. */}}
  name: "{{ $.Release.Namespace }}:{{ $.Release.Name }}:{{ $role }}"
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "agent.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $.Release.Name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
