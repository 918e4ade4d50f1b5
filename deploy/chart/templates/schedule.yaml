{{- with .Values.schedule }}
{{- if .output }}
{{- if not (contains "{init" .output) }}
  {{- fail "schedule.output must hold {init}, or every cycle would have the same name." }}
{{- end }}
{{- $mounted := false }}
{{- range $.Values.volumeMounts }}
  {{- if hasPrefix .mountPath $.Values.schedule.output }}{{ $mounted = true }}{{ end }}
{{- end }}
{{- if not (or $mounted (contains "://" .output)) }}
  {{- fail "schedule.output must be a URL or lie in volumeMounts, or it would go with its pod." }}
{{- end -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $.Release.Name }}-forecast
  labels: {{- include "latentcast.labels" $ | nindent 4 }}
spec:
  schedule: {{ quote .cron }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 6
      activeDeadlineSeconds: {{ int .deadlineSeconds }}
      template:
        {{- $own := list "-o" .output "--skip-existing" "--server" (print $.Release.Name "-gateway:8650") }}
        {{- /* It gets neither the server's key nor the token for deploying. */}}
        {{- $ca := dict "secretName" (include "latentcast.tlsSecret" $) "items" (list (dict "key" "ca.crt" "path" "ca.crt")) }}
        {{- $token := dict "secretKeyRef" (dict "name" (include "latentcast.tokenSecret" $) "key" .tokenKey) }}
        {{- include "latentcast.pod" (dict
          "root" $ "component" "schedule" "values" . "spec" (dict "restartPolicy" "Never")
          "container" (dict "command" (list "latentcast" "forecast") "args" (concat (toStrings .args) $own))
          "env" (dict "LATENTCAST_CA" "/etc/latentcast/ca/ca.crt" "LATENTCAST_TOKEN" $token)
          "volumes" (list (dict "name" "ca" "secret" $ca))
          "mounts" (list (dict "name" "ca" "mountPath" "/etc/latentcast/ca"))
        ) | nindent 8 }}
{{- end }}
{{- end }}
