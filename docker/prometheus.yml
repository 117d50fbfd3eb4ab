global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: streamdp
    static_configs:
      - targets: ["streamdp:9464"]

  - job_name: streamdp-scorer
    static_configs:
      - targets: ["scorer:9464"]

  # Finds nothing without compose.workers.yaml.
  - job_name: streamdp-worker
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
