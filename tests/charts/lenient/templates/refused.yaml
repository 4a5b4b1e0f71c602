{{ include "deployment" "duplicates" }}
    spec:
      hostAliases: [{ip: 10.0.0.1, hostnames: [a]}, {ip: 10.0.0.1, hostnames: [b]}]
      containers:
        - name: app
          image: app:{{ ternary 2 1 .Values.next }}
          ports: [{name: http, containerPort: 80}, {name: metrics, containerPort: 80}]
          env:
            - {name: LEVEL, value: info}
            - {name: LEVEL, value: $(LEVEL)-debug}
            {{- if not .Values.next }}
            - {name: DROPPED, value: "1"}
            {{- end }}
---
{{ include "deployment" "no-more-duplicates" }}
    spec:
      containers:
        - name: app
          image: app:1
          env:
            - {name: KEPT, value: "1"}
            {{- if not .Values.next }}
            - {name: LEVEL, value: info}
            - {name: LEVEL, value: debug}
            {{- end }}
---
{{ include "deployment" "recreate" }}
    spec:
      containers: [{name: app, image: "app:1"}]
      volumes:
        - name: settings
          {{- if .Values.next }}
          configMap: {name: settings}
          {{- end }}
  {{- if .Values.next }}
  strategy: {type: Recreate}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: unknown-fields}
spec:
  typo: 1
  ports: [{port: {{ ternary 81 80 .Values.next }}, other: 2}]
---
apiVersion: {{ .Values.group }}/v1
kind: Widget
metadata: {name: nulls}
spec:
  items:
  size: 1
  budget: {{ if .Values.next }}{}{{ else }}{minimum: 1}{{ end }}
  free: {kept: null, emptied: {{ if .Values.next }}{}{{ else }}{a: 1}{{ end }}}
---
apiVersion: {{ .Values.group }}/v1
kind: Widget
metadata: {name: grown}
spec:
  size: 1
  free: {next: {{ .Values.next }}}
{{- if .Values.next }}
---
# Helm 3 can create these two, but cannot upgrade them.
{{ include "deployment" "no-key" }}
    spec:
      imagePullSecrets: [{}]
      containers: [{name: app, image: "app:1"}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: exported
  uid: 0c2f1a52-9d1e-4c55-8f39-5b0e6f5d7a11
  resourceVersion: "12"
  creationTimestamp: "2020-01-01T00:00:00Z"
  managedFields: [{manager: kubectl, operation: Update, apiVersion: v1, fieldsType: FieldsV1, fieldsV1: {"f:data": {}}}]
data: {a: b}
{{- end }}
