# Run with `promtool test rules`. Series have a value a minute. Each case looks at its alert shortly
# before it should fire, and then when it should.
rule_files: [alerts.yml]
tests:
  - name: LeaseholdDown
    interval: 1m
    input_series:
      - {series: 'up{job="leasehold", instance="a"}', values: 1x9 0x9}
      - {series: 'leasehold_ready{job="leasehold", instance="b"}', values: 1x9 0x9}
      - {series: 'up{job="other", instance="c"}', values: 0x19}
    promql_expr_test:
      - &Down
        expr: count(ALERTS{alertname="LeaseholdDown", alertstate="firing"})
        eval_time: 11m
      - {<<: *Down, eval_time: 12m, exp_samples: [{value: 2}]}

  - name: LeaseholdMemory
    interval: 1m
    input_series:
      - {series: 'leasehold_memory_bytes', values: 80x9 81x9}
      - {series: 'leasehold_max_memory_bytes', values: 100x19}
    promql_expr_test:
      - &Memory
        expr: count(ALERTS{alertname="LeaseholdMemory", alertstate="firing"})
        eval_time: 14m
      - {<<: *Memory, eval_time: 15m, exp_samples: [{value: 1}]}

  - name: LeaseholdConnections
    interval: 1m
    input_series:
      - {series: 'leasehold_clients', values: 8000x9 8001x9}
    promql_expr_test:
      - &Connections
        expr: count(ALERTS{alertname="LeaseholdConnections", alertstate="firing"})
        eval_time: 14m
      - {<<: *Connections, eval_time: 15m, exp_samples: [{value: 1}]}

  - name: LeaseholdSlowDisk
    interval: 1m
    input_series:
      - {series: 'leasehold_sync_seconds_bucket{le="0.1"}', values: 0+100x19 1900x19}
      - {series: 'leasehold_sync_seconds_bucket{le="1"}', values: 0+100x39}
      - {series: 'leasehold_sync_seconds_bucket{le="+Inf"}', values: 0+100x39}
    promql_expr_test:
      - &SlowDisk
        expr: count(ALERTS{alertname="LeaseholdSlowDisk", alertstate="firing"})
        eval_time: 29m
      - {<<: *SlowDisk, eval_time: 30m, exp_samples: [{value: 1}]}

  - name: LeaseholdBlocked
    interval: 1m
    input_series:
      - {series: 'leasehold_longest_blocked_seconds{instance="locks:9121"}', values: 0+60x19}
      - {series: 'leasehold_client_port{instance="locks:9121"}', values: 6380x19}
      - {series: 'leasehold_certificate_expiry_timestamp_seconds{instance="locks:9121"}', values: 2000000000x19}
    alert_rule_test:
      - {alertname: LeaseholdBlocked, eval_time: 6m}
      - alertname: LeaseholdBlocked
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: 'locks:9121', severity: warning}
            exp_annotations:
              summary: A lock on locks:9121 has kept clients out for over 5 minutes
              description: >-
                The name is first in `leasehold ls --blocked --url rediss://locks:6380`
                and on https://locks:9121/. Then see "A stuck lock" in docs/operations.md.

  - name: LeaseholdExpiries
    interval: 1m
    input_series:
      - {series: 'leasehold_grants_total', values: 0+1000x39}
      - {series: 'leasehold_expiries_total', values: 0+5x19 595+500x19}
    promql_expr_test:
      - &Expiries
        expr: count(ALERTS{alertname="LeaseholdExpiries", alertstate="firing"})
        eval_time: 29m
      - {<<: *Expiries, eval_time: 30m, exp_samples: [{value: 1}]}

  - name: LeaseholdRestarts
    interval: 1m
    input_series:
      - {series: 'leasehold_uptime_seconds', values: 60 120 5 65 5 65 5}
    promql_expr_test:
      - &Restarts
        expr: count(ALERTS{alertname="LeaseholdRestarts", alertstate="firing"})
        eval_time: 5m
      - {<<: *Restarts, eval_time: 6m, exp_samples: [{value: 1}]}

  - name: LeaseholdBadFile
    interval: 1m
    input_series:
      - {series: 'leasehold_reload_failing{file="certificate"}', values: 0x9 1x9}
    promql_expr_test:
      - &BadFile
        expr: count(ALERTS{alertname="LeaseholdBadFile", alertstate="firing"})
        eval_time: 14m
      - {<<: *BadFile, eval_time: 15m, exp_samples: [{value: 1}]}

  - name: LeaseholdCertificate
    interval: 1m
    input_series:
      - {series: 'leasehold_certificate_expiry_timestamp_seconds', values: 605400x19}
    promql_expr_test:
      - &Certificate
        expr: count(ALERTS{alertname="LeaseholdCertificate", alertstate="firing"})
        eval_time: 10m
      - {<<: *Certificate, eval_time: 11m, exp_samples: [{value: 1}]}

  - name: LeaseholdElections
    interval: 1m
    input_series:
      - {series: 'leasehold_cluster_term', values: 1 2 3 4 4 5}
    promql_expr_test:
      - &Elections
        expr: count(ALERTS{alertname="LeaseholdElections", alertstate="firing"})
        eval_time: 4m
      - {<<: *Elections, eval_time: 5m, exp_samples: [{value: 1}]}

  - name: LeaseholdNoSpareMember
    interval: 1m
    input_series:
      - {series: 'leasehold_cluster_failure_tolerance', values: 1x9 0x9}
    promql_expr_test:
      - &NoSpareMember
        expr: count(ALERTS{alertname="LeaseholdNoSpareMember", alertstate="firing"})
        eval_time: 14m
      - {<<: *NoSpareMember, eval_time: 15m, exp_samples: [{value: 1}]}

  - name: LeaseholdMemberMissing
    interval: 1m
    input_series:
      - {series: 'leasehold_cluster_member_in_touch{member="b"}', values: 1x9 0x9}
    promql_expr_test:
      - &MemberMissing
        expr: count(ALERTS{alertname="LeaseholdMemberMissing", alertstate="firing"})
        eval_time: 14m
      - {<<: *MemberMissing, eval_time: 15m, exp_samples: [{value: 1}]}

  - name: LeaseholdMemberBehind
    interval: 1m
    input_series:
      - {series: 'leasehold_cluster_member_caught_up{member="b"}', values: 0x19}
      - {series: 'leasehold_cluster_member_in_touch{member="b"}', values: 0x9 1x9}
    promql_expr_test:
      - &MemberBehind
        expr: count(ALERTS{alertname="LeaseholdMemberBehind", alertstate="firing"})
        eval_time: 14m
      - {<<: *MemberBehind, eval_time: 15m, exp_samples: [{value: 1}]}

  - name: LeaseholdSettingsDiffer
    interval: 1m
    input_series:
      - {series: 'leasehold_cluster_member_differing_settings{member="b"}', values: 0x9 2x39}
    promql_expr_test:
      - &SettingsDiffer
        expr: count(ALERTS{alertname="LeaseholdSettingsDiffer", alertstate="firing"})
        eval_time: 39m
      - {<<: *SettingsDiffer, eval_time: 40m, exp_samples: [{value: 1}]}

  - name: LeaseholdUpgradeUnfinished
    interval: 1m
    input_series:
      - {series: 'leasehold_cluster_member_speaks{job="leasehold", member="a"}', values: 2x1450}
      - {series: 'leasehold_cluster_member_speaks{job="leasehold", member="b"}', values: 1x1450}
      - {series: 'leasehold_cluster_version{job="leasehold"}', values: 1x1450}
      - {series: 'leasehold_cluster_version{job="leasehold-upgraded"}', values: 2x1450}
    promql_expr_test:
      - &UpgradeUnfinished
        expr: count(ALERTS{alertname="LeaseholdUpgradeUnfinished", alertstate="firing"})
        eval_time: 1439m
      - {<<: *UpgradeUnfinished, eval_time: 1440m, exp_samples: [{value: 1}]}

  - name: LeaseholdRemoved
    interval: 1m
    input_series:
      - {series: 'leasehold_cluster_info{role="follower"}', values: 1x19}
      - {series: 'leasehold_cluster_info{role="removed"}', values: _x10 1x9}
    promql_expr_test:
      - &Removed
        expr: count(ALERTS{alertname="LeaseholdRemoved", alertstate="firing"})
        eval_time: 14m
      - {<<: *Removed, eval_time: 15m, exp_samples: [{value: 1}]}
