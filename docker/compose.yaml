# A demonstration on one machine: docker compose -f docker/compose.yaml up --build
# Nothing here asks for a password, so ports are published on loopback only.
name: streamdp

x-streamdp: &streamdp
  build:
    context: ..
    dockerfile: docker/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    core: 0 # a core dump would hold raw records
  mem_limit: 2g
  memswap_limit: 2g # no swap, which would hold them too
  stop_grace_period: 90s # a stop finishes the batch in hand
  # Bounded, because Compose cannot tell a crash from a refusal.
  restart: on-failure:5
  depends_on:
    topic:
      condition: service_completed_successfully

services:
  kafka:
    image: apache/kafka:4.3.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server=kafka:9092, --list]
      interval: 15s
      timeout: 30s
      start_period: 60s

  topic:
    image: apache/kafka:4.3.0
    command:
      - /opt/kafka/bin/kafka-topics.sh
      - --bootstrap-server=kafka:9092
      - --create
      - --if-not-exists
      - --topic=deliveries
      - --partitions=6
      - --config=retention.ms=3600000
      - --config=segment.ms=600000
    depends_on:
      kafka:
        condition: service_healthy

  scores-topic:
    extends: topic
    command:
      - /opt/kafka/bin/kafka-topics.sh
      - --bootstrap-server=kafka:9092
      - --create
      - --if-not-exists
      - --topic=scores
      - --config=retention.ms=3600000
      - --config=segment.ms=600000

  producer:
    <<: *streamdp
    entrypoint: [python, /opt/produce.py]
    command: [--kafka=kafka:9092, --topic=deliveries]
    volumes:
      - ./produce.py:/opt/produce.py:ro

  streamdp:
    <<: *streamdp
    command: [run, --state=/var/lib/streamdp, --stdout=none]
    environment:
      STREAMDP_CONFIG: /etc/streamdp/streamdp.toml
    volumes:
      - ./streamdp.toml:/etc/streamdp/streamdp.toml:ro
      - state:/var/lib/streamdp
    ports: ["127.0.0.1:9464:9464"]

  # It follows the model topic, answers requests, and scores each delivery into the topic `scores`.
  scorer:
    <<: *streamdp
    command: [serve, --output-topic=scores, --group=streamdp-scorers]
    environment:
      STREAMDP_CONFIG: /etc/streamdp/streamdp.toml
    volumes:
      - ./streamdp.toml:/etc/streamdp/streamdp.toml:ro
    ports: ["127.0.0.1:9465:9464"]
    depends_on:
      topic:
        condition: service_completed_successfully
      scores-topic:
        condition: service_completed_successfully

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamdp.json
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/streamdp.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/streamdp.yml:ro
      - ../deploy/grafana:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  kafka:
  state:
  prometheus:
