{{- with .Values.training }}
{{- if .args }}
{{- $runs := dict "name" "runs" "emptyDir" dict }}
{{- with .claim }}
  {{- $runs = dict "name" "runs" "persistentVolumeClaim" (dict "claimName" .) }}
{{- end -}}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so other arguments make another one.
  name: {{ $.Release.Name }}-train-{{ toJson .args | sha256sum | trunc 8 }}
  labels: {{- include "latentcast.labels" $ | nindent 4 }}
spec:
  backoffLimit: 2
  # Losing a node is no fault of the run's.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    {{- /* The processes of several GPUs talk through /dev/shm. */}}
    {{- include "latentcast.pod" (dict
      "root" $ "component" "training" "values" . "spec" (dict "restartPolicy" "Never")
      "container" (dict "command" (list "latentcast" "train") "args" (append (toStrings .args) "runs=/runs"))
      "volumes" (list $runs (dict "name" "shm" "emptyDir" (dict "medium" "Memory")))
      "mounts" (list (dict "name" "runs" "mountPath" "/runs") (dict "name" "shm" "mountPath" "/dev/shm"))
    ) | nindent 4 }}
{{- end }}
{{- end }}
