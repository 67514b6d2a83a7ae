# The sample fleet: 3,000 shops, each refreshed once a minute.
# The dashboard is at http://127.0.0.1:8050 and Flower at http://127.0.0.1:5555.

x-app: &app
  build: .
  init: true
  restart: unless-stopped
  environment: &settings
    CELERY_BROKER_URL: redis://redis:6379/0
    ACCTSCHED_TICK: 4s
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:7-alpine
    user: redis
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis-data:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      timeout: 2s
      retries: 30

  # Loads the sample's accounts and exits. Running it again changes nothing.
  accounts:
    <<: *app
    command:
      - sh
      - -c
      - seq 1 3000 | acctsched -I acctsched.cli.demo.sample accounts add inventory -
    restart: "no"

  worker:
    <<: *app
    command:
      [celery, -A, acctsched, worker, -I, acctsched.cli.demo.sample, --concurrency=2, --loglevel=info]
    # Long enough for a call in flight to reach the default timeout.
    stop_grace_period: 70s
    healthcheck:
      test: [CMD, acctsched, probe, --ready]
      interval: 4s
      timeout: 10s
      retries: 2
      start_period: 30s
    depends_on:
      accounts:
        condition: service_completed_successfully

  beat:
    <<: *app
    command: [celery, -A, acctsched, beat, --loglevel=info]

  flower:
    <<: *app
    command:
      - celery
      - -A
      - acctsched
      - flower
      - --max_tasks=10000
      - --tasks_columns=name,uuid,state,args,result,received,runtime,worker
    # Flower has no login by default.
    ports: ["127.0.0.1:5555:5555"]

  dashboard:
    <<: *app
    # It needs a password off loopback. Without one of yours, it makes one up and keeps it in the
    # container: docker compose exec dashboard cat password
    entrypoint:
      - sh
      - -ec
      - |
        if [ -z "$$ACCTSCHED_DASHBOARD_PASSWORD" ]; then
          [ -s password ] || (umask 077; python -c 'import secrets; print(secrets.token_urlsafe())' > password)
          export ACCTSCHED_DASHBOARD_PASSWORD="$$(cat password)"
          echo "For the password, run: docker compose exec dashboard cat password"
        fi
        exec "$$@"
      - sh
    command: [acctsched, dashboard, --host, 0.0.0.0, --port, "8050"]
    environment:
      <<: *settings
      ACCTSCHED_DASHBOARD_PASSWORD: ${ACCTSCHED_DASHBOARD_PASSWORD:-}
    ports: ["127.0.0.1:8050:8050"]

volumes:
  redis-data:
