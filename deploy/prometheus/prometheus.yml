global:
  scrape_interval: 15s

scrape_configs:
  - job_name: demur
    static_configs:
      - targets: ["demur:8000"]
