# The service and a Prometheus that scrapes it, both on loopback. Needs no GPU.
name: demur

services:
  demur:
    build:
      context: .
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
    ports:
      - 127.0.0.1:${DEMUR_PORT:-8000}:8000
    environment: # each is passed on only if it is set
      DEMUR_DRAWS:
      DEMUR_WORKERS:
      DEMUR_THREADS:
      DEMUR_QUEUE_SIZE:
      DEMUR_RISK_THRESHOLD:
      DEMUR_UNCERTAIN_THRESHOLD:
      DEMUR_HIGH_VARIANCE_THRESHOLD:
      DEMUR_UNFAMILIAR_THRESHOLD:
    read_only: true
    volumes:
      - compiled:/opt/demur/cache
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

volumes:
  compiled:
  prometheus:
