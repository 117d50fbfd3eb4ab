apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamdp-scorer
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: streamdp
      app.kubernetes.io/component: scorer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamdp
        app.kubernetes.io/component: scorer
    spec:
      # Service links would add STREAMDP_* variables, which are read as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamdp
          image: streamdp
          args: [serve]
          # To score a topic too:
          # args: [serve, --topic=unlabelled, --output-topic=scores, --group=streamdp-scorers]
          env:
            - name: STREAMDP_CONFIG
              value: /etc/streamdp/streamdp.toml
            - name: STREAMDP_TOKEN_FILE
              value: /etc/streamdp-token/token
          ports:
            - name: http
              containerPort: 9464
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # until the Service has stopped sending it requests
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # The limit fits the largest model, as it is replaced under the worst load.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/streamdp, readOnly: true}
            - {name: kafka, mountPath: /etc/streamdp-kafka, readOnly: true}
            - {name: token, mountPath: /etc/streamdp-token, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: streamdp}
        - name: kafka
          secret: {secretName: streamdp-kafka, optional: true}
        # No pod starts without it. Only the pod's group may read it.
        - name: token
          secret: {secretName: streamdp-token, defaultMode: 0440}
        # In memory, because a TLS key passes through a file here.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
