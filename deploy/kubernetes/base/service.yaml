apiVersion: v1
kind: Service
metadata:
  name: streamdp
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: streamdp
    app.kubernetes.io/component: learner
  ports:
    - name: http
      port: 9464
      targetPort: http
