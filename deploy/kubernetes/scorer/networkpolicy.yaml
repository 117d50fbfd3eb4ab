# Pods of this namespace that have this label may reach the scorers too.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: streamdp-scorer
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: streamdp
      app.kubernetes.io/component: scorer
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              streamdp-client: "true"
      ports:
        - {port: 9464, protocol: TCP}
