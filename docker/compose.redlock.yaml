# Three independent servers, for a Redlock library that is given all three addresses:
#   docker build -t leasehold .
#   LEASEHOLD_PASSWORD=... docker compose -f docker/compose.redlock.yaml up --wait
# In production, give each a machine of its own.
name: leasehold-redlock

x-server: &server
  image: leasehold
  pull_policy: never
  restart: unless-stopped
  # After a disk failure, the server keeps its directory for up to --max-recovery-wait.
  stop_grace_period: 75s
  read_only: true
  cap_drop: [ALL]
  environment:
    LEASEHOLD_PASSWORD: ${LEASEHOLD_PASSWORD:?choose a password}
    # After losing a volume, set this to your longest lease.
    LEASEHOLD_START_WAIT: ${LEASEHOLD_START_WAIT:-0}

services:
  one:
    <<: *server
    ports: ["127.0.0.1:6379:6379", "127.0.0.1:9121:9121"]
    volumes: ["one:/data"]
  two:
    <<: *server
    ports: ["127.0.0.1:6380:6379", "127.0.0.1:9122:9121"]
    volumes: ["two:/data"]
  three:
    <<: *server
    ports: ["127.0.0.1:6381:6379", "127.0.0.1:9123:9121"]
    volumes: ["three:/data"]

volumes:
  one:
  two:
  three:
