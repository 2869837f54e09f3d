# A replicated group of three. Clients may connect to any member.
#   docker build -t leasehold .
#   openssl rand -hex 32 > cluster-secret    # user 10001 must be able to read it
#   export LEASEHOLD_PASSWORD=... LEASEHOLD_START_WAIT=60s SECRET_FILE=$PWD/cluster-secret
#   docker compose -f docker/compose.cluster.yaml up -d
# In production, give each member a machine of its own.
name: leasehold-cluster

x-member: &member
  image: leasehold
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  # A member hands over before it stops, and a failing disk makes that slow.
  stop_grace_period: 75s
  secrets: [cluster-secret]

x-settings: &settings
  LEASEHOLD_PASSWORD: ${LEASEHOLD_PASSWORD:?choose a password}
  LEASEHOLD_CLUSTER: one=one:7379,two=two:7379,three=three:7379
  LEASEHOLD_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  # For containers on this network: it answers with the names of these services.
  LEASEHOLD_SENTINEL_PORT: 26379
  # The group forms by itself, and cannot tell first volumes from ones that replace lost ones.
  LEASEHOLD_AUTO_INIT: "true"
  LEASEHOLD_START_WAIT: ${LEASEHOLD_START_WAIT:?give your longest lease, such as 60s}

services:
  one:
    <<: *member
    environment: { <<: *settings, LEASEHOLD_NODE: one }
    ports: ["127.0.0.1:6379:6379", "127.0.0.1:9121:9121"]
    volumes: ["one:/data"]
  two:
    <<: *member
    environment: { <<: *settings, LEASEHOLD_NODE: two }
    ports: ["127.0.0.1:6380:6379", "127.0.0.1:9122:9121"]
    volumes: ["two:/data"]
  three:
    <<: *member
    environment: { <<: *settings, LEASEHOLD_NODE: three }
    ports: ["127.0.0.1:6381:6379", "127.0.0.1:9123:9121"]
    volumes: ["three:/data"]

secrets:
  cluster-secret:
    file: ${SECRET_FILE:?name a file that holds the secret of the group}

volumes:
  one:
  two:
  three:
