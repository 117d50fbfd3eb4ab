# Of all pods, only Prometheus may reach the learner, the workers and the scorers. Probes come from
# a pod's own node, which no policy blocks.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: streamdp
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: streamdp
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
          podSelector:
            matchLabels:
              app.kubernetes.io/name: prometheus
      ports:
        - {port: 9464, protocol: TCP}
