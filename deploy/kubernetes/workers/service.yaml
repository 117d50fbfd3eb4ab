# Lets Prometheus find every worker by DNS, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: streamdp-worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: streamdp
    app.kubernetes.io/component: worker
  ports:
    - name: http
      port: 9464
      targetPort: http
