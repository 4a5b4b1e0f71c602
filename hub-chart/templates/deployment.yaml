{{- $database := .Values.database.existingSecret }}
{{- if and (not $database) (gt (int .Values.replicas) 1) }}
{{- fail "more than one replica need PostgreSQL; set database.existingSecret" }}
{{- else if ne (empty $database) (empty .Values.keys.existingSecret) }}
{{- fail "set both database.existingSecret and keys.existingSecret, or neither" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hub.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if $database }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  # Only one hub at a time can use the volume, so the old pod must stop before the new one starts.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "hub.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "hub.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        towline.dev/checksum: {{ list .Values.proxy.url .Values.extraCAs | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $field, $value := pick .Values "affinity" "hostAliases" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if $database }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hub.selector" . | nindent 14 }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: hub
          image: {{ include "hub.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [hub, "--listen=:8443", "--metrics-listen=:{{ int .Values.metrics.port }}"]
          env:
            - {name: TOWLINE_DATA_DIR, value: /data}
            - {name: TOWLINE_CONFIG, value: /data/admin.yaml}
            {{- $advertise := .Values.advertise }}
            {{- if .Values.ingress.enabled }}
            {{- $advertise = append $advertise (printf "wss://%s%s" .Values.ingress.host .Values.ingress.path) }}
            - {name: TOWLINE_WEB_LISTEN, value: ":8080"}
            {{- end }}
            - {name: TOWLINE_ADVERTISE, value: {{ join "," $advertise | quote }}}
            - {name: TOWLINE_CHART_MIRROR, value: {{ join "," .Values.chartMirrors | quote }}}
            - {name: TOWLINE_LOG_LEVEL, value: {{ .Values.log.level | quote }}}
            - {name: TOWLINE_LOG_FORMAT, value: {{ .Values.log.format | quote }}}
            {{- with $database }}
            - name: TOWLINE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: url}
            {{- end }}
            {{- with (.Values.blobStore).url }}
            - {name: TOWLINE_BLOB_STORE, value: {{ quote . }}}
            {{- end }}
            {{- if .Values.proxy.url }}
            {{- range list "HTTP_PROXY" "HTTPS_PROXY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ $.Release.Name | quote }}, key: proxy}
            {{- end }}
            - {name: NO_PROXY, value: {{ .Values.proxy.noProxy | quote }}}
            {{- end }}
            {{- if .Values.extraCAs }}
            - {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/etc/towline/ca"}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with (.Values.blobStore).existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 8443}
            {{- if .Values.ingress.enabled }}
            - {name: web, containerPort: 8080}
            {{- end }}
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          # The hub may have to migrate its database or read a large fleet before it answers, so
          # this probe allows 15 minutes.
          startupProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
            failureThreshold: 450
          readinessProbe:
            {{- if $database }}
            httpGet: {path: /readyz, port: metrics}
            {{- else }}
            # This probe does not use /readyz, because a hub whose disk is full must stay reachable
            # for reading and for backups.
            tcpSocket: {port: grpc}
            {{- end }}
            periodSeconds: 5
          livenessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 30
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if $database }}
            - {name: keys, mountPath: /data/keys, readOnly: true}
            {{- end }}
            - {name: scratch, mountPath: /tmp}
            {{- if .Values.extraCAs }}
            - {name: ca, mountPath: /etc/towline/ca, readOnly: true}
            {{- end }}
      volumes:
        {{- if $database }}
        - {name: data, emptyDir: {}}
        - name: keys
          secret: {secretName: {{ quote .Values.keys.existingSecret }}, defaultMode: 288}
        {{- else }}
        - name: data
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default .Release.Name | quote }}}
        {{- end }}
        - {name: scratch, emptyDir: {}}
        {{- if .Values.extraCAs }}
        - name: ca
          configMap: {name: "{{ .Release.Name }}-ca"}
        {{- end }}
