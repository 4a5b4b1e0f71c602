{{- $bare := .Values.bare.enabled }}
{{- if $bare }}
{{- $level := include "agent.podSecurityLevel" . }}
{{- if has $level (list "baseline" "restricted") }}
{{- fail (printf "bare.enabled needs hostNetwork, which the PodSecurity level %s forbids in this namespace; run: %s" $level (include "agent.podSecurityRemedy" .)) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "agent.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "agent.selector" . | nindent 6 }}
  # An old pod stays until the new pod on its node is ready, so that a working agent is always there
  # to roll back a bad upgrade.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  revisionHistoryLimit: 3
  template:
    metadata:
      labels:
        {{- merge (include "agent.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        towline.dev/checksum: {{ list .Values.token .Values.proxy.url .Values.extraCAs .Values.bundleKey | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      {{- if $bare }}
      hostNetwork: true
      dnsPolicy: Default
      {{- end }}
      {{- with concat .Values.tolerations (ternary (list (dict "operator" "Exists")) list $bare) }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field, $value := pick .Values "affinity" "hostAliases" "imagePullSecrets" "nodeSelector" "priorityClassName" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: agent
          image: {{ include "agent.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [agent]
          env:
            {{- if or .Values.hub.url (not .Values.bundleKey) }}
            - {name: TOWLINE_HUB, value: {{ required "set hub.url to the hub's address, as https://HOST:PORT, or bundleKey for an offline site" .Values.hub.url | quote }}}
            {{- end }}
            {{- if .Values.bundleKey }}
            - {name: TOWLINE_BUNDLE_KEY, value: /etc/towline/bundle.key}
            {{- end }}
            {{- $from := .Values.clusterNameFrom }}
            {{- if gt (len (compact (list .Values.clusterName $from.nodeName $from.secret.name))) 1 }}
            {{- fail "set only one of clusterName, clusterNameFrom.nodeName and clusterNameFrom.secret.name" }}
            {{- else if $from.nodeName }}
            - {name: TOWLINE_KEEP_CLUSTER_NAME, value: "true"}
            - name: TOWLINE_CLUSTER_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- else if $from.secret.name }}
            - name: TOWLINE_CLUSTER_NAME
              valueFrom:
                secretKeyRef: {name: {{ quote $from.secret.name }}, key: {{ quote $from.secret.key }}}
            {{- else }}
            - {name: TOWLINE_CLUSTER_NAME, value: {{ include "agent.clusterName" . | quote }}}
            {{- end }}
            - {name: TOWLINE_NAMESPACE, value: {{ .Release.Namespace | quote }}}
            - {name: TOWLINE_OWN_RELEASE, value: {{ .Release.Name | quote }}}
            - name: TOWLINE_INSTANCE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: TOWLINE_LEASE_INTERVAL, value: {{ .Values.lease.interval | quote }}}
            {{- if .Values.allowTunnel }}
            - {name: TOWLINE_ALLOW_TUNNEL, value: "true"}
            {{- end }}
            - {name: TOWLINE_LOG_LEVEL, value: {{ .Values.log.level | quote }}}
            - {name: TOWLINE_LOG_FORMAT, value: {{ .Values.log.format | quote }}}
            - {name: TOWLINE_METRICS_LISTEN, value: ":{{ int .Values.metrics.port }}"}
            {{- if or .Values.token .Values.existingSecret }}
            - name: TOWLINE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ .Values.existingSecret | default .Release.Name | quote }}, key: token, optional: true}
            {{- end }}
            {{- if or .Values.proxy.url .Values.existingSecret }}
            - name: HTTPS_PROXY
              valueFrom:
                secretKeyRef: {name: {{ ternary .Values.existingSecret .Release.Name (empty .Values.proxy.url) | quote }}, key: proxy, optional: true}
            - {name: NO_PROXY, value: {{ .Values.proxy.noProxy | quote }}}
            {{- end }}
            {{- if .Values.extraCAs }}
            - {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/etc/towline/ca"}
            {{- end }}
            {{- with .Values.rbac.namespaces }}
            - {name: TOWLINE_ONLY_NAMESPACE, value: {{ join "," . | quote }}}
            {{- end }}
            {{- if $bare }}
            - {name: TOWLINE_PROBE_SOCKET, value: "$(TOWLINE_INSTANCE)"}
            {{- end }}
            {{- with .Values.bare.apiServer }}
            {{- if .host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ .host | quote }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ int .port | quote }}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- /* On the host's network, a declared port is a host port. It would stop a new pod from
                 being scheduled on the old pod's node. */}}
          {{- if not $bare }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          {{- end }}
          # The startup probe runs often, so that the pod is ready within seconds. The readiness and
          # liveness probes can then run rarely.
          startupProbe:
            {{- include "agent.probe" (dict "root" . "endpoint" "readyz") | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            {{- include "agent.probe" (dict "root" . "endpoint" "readyz") | nindent 12 }}
            periodSeconds: 30
          livenessProbe:
            {{- include "agent.probe" (dict "root" . "endpoint" "healthz") | nindent 12 }}
            periodSeconds: 30
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if or .Values.extraCAs .Values.bundleKey }}
          volumeMounts:
            - {name: trust, mountPath: /etc/towline, readOnly: true}
      volumes:
        - name: trust
          configMap:
            name: "{{ .Release.Name }}-trust"
            items:
              {{- if .Values.extraCAs }}
              - {key: ca.crt, path: ca/ca.crt}
              {{- end }}
              {{- if .Values.bundleKey }}
              - {key: bundle.key, path: bundle.key}
              {{- end }}
          {{- end }}
