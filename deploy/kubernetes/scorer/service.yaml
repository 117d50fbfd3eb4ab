apiVersion: v1
kind: Service
metadata:
  name: streamdp-scorer
spec:
  selector:
    app.kubernetes.io/name: streamdp
    app.kubernetes.io/component: scorer
  ports:
    - name: http
      port: 9464
      targetPort: http
---
# Lets Prometheus find every scorer by DNS, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: streamdp-scorer-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: streamdp
    app.kubernetes.io/component: scorer
  ports:
    - name: http
      port: 9464
      targetPort: http
