apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-gateway
  labels: {{- include "latentcast.labels" . | nindent 4 }}
data:
  gateway.yaml: | {{- include "latentcast.settings" . | nindent 4 }}
---
# It selects the ready gateways of every cluster, so an upgrade always leaves it some.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-gateway
  labels: {{- include "latentcast.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.gateway.service.annotations }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{- include "latentcast.component" (list . "gateway") | nindent 4 }}
  ports:
    # A mesh must pass the gateway's own TLS through.
    - {name: tls, port: 8650, targetPort: grpc}
