apiVersion: 1
providers:
  - name: streamdp
    type: file
    options:
      path: /etc/grafana/dashboards
