{{- $bare := .Values.bare.enabled }}
{{- $images := include "agent.images" . | fromYaml }}
{{- $onNodeNetwork := or $bare $images.enabled }}
{{- if $onNodeNetwork }}
{{- $level := include "agent.podSecurityLevel" . }}
{{- if has $level (list "baseline" "restricted") }}
{{- fail (printf "%s.enabled needs hostNetwork, which the PodSecurity level %s forbids in this namespace; run: %s" (ternary "bare" "images" $bare) $level (include "agent.podSecurityRemedy" .)) }}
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
      {{- if $onNodeNetwork }}
      hostNetwork: true
      dnsPolicy: {{ ternary "Default" "ClusterFirstWithHostNet" $bare }}
      {{- end }}
      {{- /* A node that has no agent has no mirror. */}}
      {{- with concat .Values.tolerations (ternary (list (dict "operator" "Exists")) list $onNodeNetwork) }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field, $value := pick .Values "affinity" "hostAliases" "imagePullSecrets" "nodeSelector" "priorityClassName" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- $context := .Values.podSecurityContext }}
        {{- if $images.enabled }}
        {{- /* containerd's socket and its folder of hosts belong to root. */}}
        {{- $context = deepCopy ($context | default dict) }}
        {{- $_ := set (set (set $context "runAsNonRoot" false) "runAsUser" 0) "runAsGroup" 0 }}
        {{- end }}
        {{- toYaml $context | nindent 8 }}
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
            {{- if $images.enabled }}
            - {name: TOWLINE_IMAGE_STORE, value: /var/lib/towline/images}
            - {name: TOWLINE_IMAGE_STORE_LIMIT, value: {{ quote $images.sizeLimit }}}
            - {name: TOWLINE_IMAGE_KEEP_FREE, value: {{ quote $images.keepFreePercent }}}
            - {name: TOWLINE_IMAGE_LISTEN, value: "127.0.0.1:{{ $images.port }}"}
            - {name: TOWLINE_IMAGE_PEER_LISTEN, value: ":{{ $images.peerPort }}"}
            - name: TOWLINE_IMAGE_PEER_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- with $images.downloadRate }}
            - {name: TOWLINE_DOWNLOAD_RATE, value: {{ quote . }}}
            {{- end }}
            - {name: TOWLINE_CONTAINERD_SOCKET, value: {{ print "/run/containerd/" (base $images.socket) | quote }}}
            - {name: TOWLINE_CONTAINERD_HOSTS, value: {{ print "/etc/containerd/" (base $images.hostsFolder) | quote }}}
            {{- end }}
            {{- if $onNodeNetwork }}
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
          {{- if not $onNodeNetwork }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          {{- end }}
          # The startup probe runs often, so that the pod is ready within seconds. The readiness and
          # liveness probes can then run rarely.
          startupProbe:
            {{- include "agent.probe" (dict "onNodeNetwork" $onNodeNetwork "endpoint" "readyz") | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            {{- include "agent.probe" (dict "onNodeNetwork" $onNodeNetwork "endpoint" "readyz") | nindent 12 }}
            periodSeconds: 30
          livenessProbe:
            {{- include "agent.probe" (dict "onNodeNetwork" $onNodeNetwork "endpoint" "healthz") | nindent 12 }}
            periodSeconds: 30
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $hasTrust := or .Values.extraCAs .Values.bundleKey }}
          {{- if or $hasTrust $images.enabled }}
          volumeMounts:
            {{- if $hasTrust }}
            - {name: trust, mountPath: /etc/towline, readOnly: true}
            {{- end }}
            {{- if $images.enabled }}
            - {name: images, mountPath: /var/lib/towline/images}
            - {name: containerd-socket, mountPath: /run/containerd, readOnly: true}
            - {name: containerd-hosts, mountPath: /etc/containerd}
            {{- end }}
      volumes:
          {{- end }}
        {{- if $images.enabled }}
        - name: images
          hostPath: {path: {{ quote $images.folder }}, type: DirectoryOrCreate}
        {{- /* The enclosing folders are mounted, because a restart of containerd makes a new socket,
               and one of k3s may make a new folder of hosts. */}}
        - name: containerd-socket
          hostPath: {path: {{ dir $images.socket | quote }}, type: Directory}
        - name: containerd-hosts
          hostPath: {path: {{ dir $images.hostsFolder | quote }}, type: DirectoryOrCreate}
        {{- end }}
          {{- if $hasTrust }}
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
