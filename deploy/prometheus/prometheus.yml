# Make the token with: runtime tokens create prometheus > runtime.token
rule_files: [alerts.yml]

scrape_configs:
  - job_name: runtime
    scrape_interval: 15s
    authorization:
      credentials_file: runtime.token
    static_configs:
      - targets: ["127.0.0.1:8080"]
