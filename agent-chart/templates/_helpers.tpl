{{- define "agent.selector" -}}
app.kubernetes.io/name: towline-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "agent.labels" -}}
{{ include "agent.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
{{- end }}

{{- define "agent.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "agent.labels" . | nindent 2 }}
{{- end }}

{{- define "agent.image" -}}
{{- $image := .Values.image -}}
{{ with $image.registry }}{{ trimSuffix "/" . }}/{{ end }}{{ $image.repository }}
{{- with $image.digest }}@{{ . }}{{ else }}:{{ $image.tag | default .Chart.AppVersion | replace "+" "_" }}{{ end }}
{{- end }}

{{/* Helm reads a name that has only digits as a float, and would print a large one as 1e+06. */}}
{{- define "agent.clusterName" -}}
{{- $name := required "set clusterName to what the hub should call this cluster, or clusterNameFrom" .Values.clusterName -}}
{{ if kindIs "float64" $name }}{{ int64 $name }}{{ else }}{{ $name }}{{ end }}
{{- end }}

{{/* On the node's network, an old and a new pod share one address. An HTTP probe could then reach
     the wrong pod, so the probe runs a command instead. */}}
{{- define "agent.probe" -}}
{{- if .onNodeNetwork -}}
exec:
  command: [towline, probe, {{ .endpoint }}]
{{- else -}}
httpGet: {path: /{{ .endpoint }}, port: metrics}
{{- end }}
timeoutSeconds: 5
{{- end }}

{{/* The level of PodSecurity that the release's namespace is labelled with, if any. An agent with a
     role of the site's own may not be allowed to look, and checks its upgrades in another way. */}}
{{- define "agent.podSecurityLevel" -}}
{{- if or .Release.IsInstall (and .Values.rbac.create (not .Values.rbac.clusterRole)) -}}
{{- lookup "v1" "Namespace" "" .Release.Namespace | dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "" -}}
{{- end -}}
{{- end }}

{{- define "agent.podSecurityRemedy" -}}
kubectl label --overwrite namespace {{ .Release.Namespace }} pod-security.kubernetes.io/enforce=privileged
{{- end }}

{{/* The values under `images`, as YAML. The defaults are repeated here, because
     `helm upgrade --reuse-values` takes those of the chart that was installed. */}}
{{- define "agent.images" -}}
{{- $given := .Values.images | default dict -}}
{{- $limit := $given.sizeLimit | default "20Gi" -}}
enabled: {{ $given.enabled | default false }}
folder: {{ $given.folder | default "/var/lib/towline/images" | quote }}
sizeLimit: {{ if kindIs "string" $limit }}{{ quote $limit }}{{ else }}"{{ int64 $limit }}"{{ end }}
keepFreePercent: "{{ dig "keepFreePercent" 15 $given | int }}"
downloadRate: {{ $given.downloadRate | default "" | quote }}
port: "{{ $given.port | default 9745 | int }}"
peerPort: "{{ $given.peerPort | default 9746 | int }}"
socket: {{ dig "containerd" "socket" "" $given | default "/run/containerd/containerd.sock" | clean | quote }}
hostsFolder: {{ dig "containerd" "hostsFolder" "" $given | default "/etc/containerd/certs.d" | clean | quote }}
{{- end }}
