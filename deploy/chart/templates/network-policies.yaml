{{- /* A rule with no peers would admit everyone, so an empty list leaves its rule out. */ -}}
# Nothing reaches the release's pods but what the policies below admit.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "latentcast.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "latentcast.labels" . | nindent 6 }}
  policyTypes: [Ingress]
---
# Ray's processes and the replicas take whichever ports are free.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-ray
  labels: {{- include "latentcast.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "latentcast.labels" . | nindent 6 }}
      ray.io/is-ray-node: "yes"
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "latentcast.labels" . | nindent 14 }}
              ray.io/is-ray-node: "yes"
    {{- with .Values.networkPolicy.metrics }}
    - from: {{ toJson . }}
      ports: [{port: 8080}, {port: 8651}]
    {{- end }}
---
# The operator applies the Serve configuration through the dashboard.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-operator
  labels: {{- include "latentcast.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "latentcast.component" (list . "head") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote .Values.networkPolicy.operatorNamespace }}
          podSelector:
            matchLabels:
              app.kubernetes.io/component: kuberay-operator
      ports: [{port: 8265}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-clients
  labels: {{- include "latentcast.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "latentcast.component" (list . "gateway") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "latentcast.component" (list . "schedule") | nindent 14 }}
        {{- with .Values.networkPolicy.clients }}{{ toYaml . | nindent 8 }}{{ end }}
      ports: [{port: 8650}]
