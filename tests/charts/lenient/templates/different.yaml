{{ include "deployment" "dropped" }}
    spec:
      containers:
        - name: app
          image: app:{{ ternary "2" "latest" .Values.next }}
          {{- if .Values.next }}
          readinessProbe: {exec: {command: ["true"]}}
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          {{- else }}
          livenessProbe: {httpGet: {port: 80}}
          readinessProbe: {httpGet: {port: 80}}
          env: [{name: NODE, value: any}, {name: EDITED, value: "1"}]
        - {name: sidecar, image: "sidecar:1"}
          {{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: on-delete}
spec:
  selector: {matchLabels: {app: on-delete}}
  {{- if .Values.next }}
  updateStrategy: {type: OnDelete, rollingUpdate: null}
  {{- end }}
  template:
    metadata: {labels: {app: on-delete}}
    spec:
      containers: [{name: app, image: "app:1"}]
---
apiVersion: v1
kind: Service
metadata: {name: selector}
spec:
  type: {{ ternary "ClusterIP" "NodePort" .Values.next }}
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  characters: "a\x7fb\x85c\u2028d\x9f"
  {{- if .Values.next }}
  emptied: ""
  {{- else }}
  emptied: full
  edited: "1"
  dropped: "1"
  {{- end }}
---
{{ include "deployment" "blanked" }}
    spec:
      nodeSelector: {disk: {{ ternary "null" "fast" .Values.next }}, os: linux}
      containers:
        - name: app
          image: app:1
          {{- if .Values.next }}
          livenessProbe: null
          ports: []
          resources: {limits: {cpu: null, memory: 1Gi}}
          {{- else }}
          livenessProbe: {httpGet: {port: 80}}
          ports: [{containerPort: 80}]
          resources: {limits: {cpu: 1, memory: 1Gi}}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: nulls}
spec:
  {{- if .Values.next }}
  selector: {app: web, track: null, zone: null}
  {{- else }}
  selector: {app: web, track: stable}
  {{- end }}
  ports: [{port: 80}]
---
{{ include "deployment" "volumes" }}
    spec:
      containers: [{name: app, image: "app:1"}]
      {{- if .Values.next }}
      volumes: [{name: settings, configMap: {name: settings}}, {name: scratch}]
      {{- else }}
      volumes: [{name: settings}]
      {{- end }}
