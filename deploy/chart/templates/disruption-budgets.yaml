{{- /* Pods that a RayCluster owns take only a whole minAvailable: it has no scale subresource. */}}
{{- $least := dict "gateway" .Values.gateway.pods }}
{{- range $name, $group := .Values.workerGroups }}
  {{- if $group }}{{ $_ := set $least (print "worker-" $name) $group.minPods }}{{ end }}
{{- end }}
{{- range $component, $pods := $least }}
{{- /* A budget for a single pod would block every node drain. */}}
{{- if gt (int $pods) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $component }}
  labels: {{- include "latentcast.labels" $ | nindent 4 }}
spec:
  minAvailable: {{ sub $pods 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "latentcast.component" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
