# The same demonstration, with workers:
#   docker compose -f docker/compose.yaml -f docker/compose.workers.yaml up --build
services:
  streamdp:
    environment: &updates
      STREAMDP_UPDATES_TOPIC: streamdp-updates

  worker:
    extends:
      file: compose.yaml
      service: streamdp
    command: [worker]
    environment: *updates
    volumes: !override
      - ./streamdp.toml:/etc/streamdp/streamdp.toml:ro
    ports: !reset []
    deploy:
      replicas: 3
