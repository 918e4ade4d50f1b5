apiVersion: v2
name: latentcast
description: Latentcast's services and gateway on KubeRay, with a scheduled forecast and training
version: 0.1.0
kubeVersion: ">=1.27.0-0"
