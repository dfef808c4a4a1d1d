# A leader, a standby and two Celery workers. Put the three secrets in deploy/.env:
#   POSTGRES_PASSWORD, REDIS_PASSWORD   openssl rand -hex 16
#   RUNTIME_SECRET_KEY                  openssl rand -base64 32
name: runtime

x-runtime: &runtime
  image: runtime
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped
  volumes: ["${DAGS:-../dags}:/app/dags:ro"]

x-executors: &executors
  RUNTIME_EXECUTORS: >-
    {"default": {"class": "celery", "broker": "redis://:${REDIS_PASSWORD:?}@redis:6379"}}

x-scheduler: &scheduler
  <<: *runtime
  environment:
    <<: *executors
    RUNTIME_DB: postgresql://runtime:${POSTGRES_PASSWORD:?}@postgres/runtime
    RUNTIME_SECRET_KEY: ${RUNTIME_SECRET_KEY:?}
  networks: [store, work]
  depends_on:
    postgres: { condition: service_healthy }
  stop_grace_period: 45s

services:
  scheduler:
    <<: *scheduler
    ports: ["127.0.0.1:8080:8080"]

  standby:
    <<: *scheduler
    ports: ["127.0.0.1:8081:8080"]

  worker:
    <<: *runtime
    command:
      - worker
      - --executor=default
      - --scheduler=http://scheduler:8080
      - --scheduler=http://standby:8080
    environment: *executors
    networks: [work]
    deploy: { replicas: 2 }
    stop_grace_period: 10m

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: runtime
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [store]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=runtime]
      interval: 2s
      retries: 30

  redis: # It keeps nothing on disk: the scheduler publishes again what was not claimed.
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    networks: [work]

networks:
  store:
  work:

volumes:
  postgres:
