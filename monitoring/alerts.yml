# Prometheus alerts for Leasehold. docs/monitoring.md says which to fit to your use.
# Each has a case in alerts.test.yml.
groups:
  - name: leasehold
    rules:
      - alert: LeaseholdDown
        expr: up{job=~"leasehold.*"} == 0 or leasehold_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is down or not ready'
          description: Nobody can lock there. The wait after a power loss is at most 65 s by default.

      - alert: LeaseholdMemory
        expr: leasehold_memory_bytes / leasehold_max_memory_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is near --max-memory'
          description: At the limit, new locks are refused. Look for keys with no TTL.

      - alert: LeaseholdConnections
        expr: leasehold_clients > 8000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is near --max-clients'
          description: At the limit, new clients are refused.

      - alert: LeaseholdSlowDisk
        expr: histogram_quantile(0.99, rate(leasehold_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} is slow
          description: Replies that need a sync wait for it.

      - alert: LeaseholdBlocked
        expr: leasehold_longest_blocked_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A lock on {{ $labels.instance }} has kept clients out for over 5 minutes
          description: >-
            {{ $own := printf "{instance=%q}" $labels.instance -}}
            {{ $s := "" }}{{ if print "leasehold_certificate_expiry_timestamp_seconds" $own | query }}{{ $s = "s" }}{{ end -}}
            The name is first in `leasehold ls --blocked --url redis{{ $s }}://{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}
            {{- with print "leasehold_client_port" $own | query }}:{{ first . | value }}{{ end }}`
            and on http{{ $s }}://{{ $labels.instance }}/. Then see "A stuck lock" in docs/operations.md.

      - alert: LeaseholdExpiries
        expr: rate(leasehold_expiries_total[10m]) > 0.01 * rate(leasehold_grants_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Leases on {{ $labels.instance }} expire instead of being released
          description: Holders crash or outrun their leases. The status page lists recent expiries.

      - alert: LeaseholdRestarts
        expr: resets(leasehold_uptime_seconds[30m]) > 2
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} keeps restarting'
          description: A failed write stops the server. Read its log, and check the disk's free space.

      - alert: LeaseholdBadFile
        expr: leasehold_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot reload its {{ $labels.file }}'
          description: The old one is still in force, and a restart may fail. The log says why.

      - alert: LeaseholdCertificate
        expr: leasehold_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} has under a week left
          description: Renew it. Once it expires, no client can connect.

  - name: leasehold-group
    rules:
      - alert: LeaseholdElections
        expr: changes(leasehold_cluster_term[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps seeing elections'
          description: Each one pauses every client. Look at the disks and the network, or raise --election-timeout.

      - alert: LeaseholdNoSpareMember
        expr: leasehold_cluster_failure_tolerance == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The group {{ $labels.job }} has no member to spare
          description: One more failure stops it. Run `leasehold cluster status`.

      - alert: LeaseholdMemberMissing
        expr: leasehold_cluster_member_in_touch == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The member {{ $labels.member }} does not answer its leader
          description: Start it, replace it or remove it.

      - alert: LeaseholdMemberBehind
        expr: leasehold_cluster_member_caught_up == 0 and leasehold_cluster_member_in_touch == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The member {{ $labels.member }} does not keep up
          description: Its disk or its link is too slow.

      - alert: LeaseholdSettingsDiffer
        expr: leasehold_cluster_member_differing_settings > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The member {{ $labels.member }} has other settings than its leader
          description: Clients would see other passwords or limits after an election. `leasehold cluster status` names them.

      - alert: LeaseholdUpgradeUnfinished
        expr: max by (job) (leasehold_cluster_member_speaks) > max by (job) (leasehold_cluster_version)
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: The upgrade of {{ $labels.job }} is unfinished
          description: A member still runs an older release, or is down.

      - alert: LeaseholdRemoved
        expr: leasehold_cluster_info{role="removed"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} was removed from its group'
          description: It serves nobody. Stop it.
