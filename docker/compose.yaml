# One server:
#   LEASEHOLD_PASSWORD=... docker compose -f docker/compose.yaml up --build --wait
name: leasehold

services:
  leasehold:
    build: ..
    image: leasehold
    restart: unless-stopped
    # After a disk failure, the server keeps its directory for up to --max-recovery-wait.
    stop_grace_period: 75s
    read_only: true
    cap_drop: [ALL]
    environment:
      LEASEHOLD_PASSWORD: ${LEASEHOLD_PASSWORD:?choose a password}
      # After losing the volume, set this to your longest lease.
      LEASEHOLD_START_WAIT: ${LEASEHOLD_START_WAIT:-0}
    # Drop 127.0.0.1 to let other machines in.
    ports:
      - 127.0.0.1:6379:6379
      - 127.0.0.1:9121:9121
    volumes:
      - data:/data

volumes:
  data:
