# For `promtool test rules`. Each rule has an instance that must raise it, and others that must not.
rule_files: [alerts.yml]
tests:
  - name: room on a node
    interval: 1m
    input_series:
      - { series: 'numapool_room_limit_bytes{instance="full",node="1",limit="pool"}', values: 1e9x20 }
      - { series: 'numapool_room_bytes{instance="full",node="1",limit="pool"}', values: 5e7x20 }
      - { series: 'numapool_room_limit_bytes{instance="full",node="1",limit="node"}', values: 8e9x20 }
      - { series: 'numapool_room_bytes{instance="full",node="1",limit="node"}', values: 1e9x20 }
      - { series: 'numapool_resident_bytes{instance="full",node="1",kind="heap"}', values: 9e8x20 }
      - { series: 'numapool_room_limit_bytes{instance="elsewhere",node="1",limit="node"}', values: 8e9x20 }
      - { series: 'numapool_room_bytes{instance="elsewhere",node="1",limit="node"}', values: 1e7x20 }
      - { series: 'numapool_resident_bytes{instance="elsewhere",node="1",kind="heap"}', values: 0x20 }
      - { series: 'numapool_resident_bytes{instance="elsewhere",node="1",kind="file"}', values: 1e8x20 }
    alert_rule_test:
      - { eval_time: 4m, alertname: NumapoolNodeAlmostFull }
      - eval_time: 6m
        alertname: NumapoolNodeAlmostFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: full, node: "1", limit: pool }
            exp_annotations: { summary: full has 5% of the pool's limit left on node 1 }
      - { eval_time: 20m, alertname: NumapoolFillingUp }

  - name: room in a cgroup
    interval: 1m
    input_series:
      - { series: 'numapool_room_limit_bytes{instance="full",node="0",limit="cgroup"}', values: 1e8x5 }
      - { series: 'numapool_room_bytes{instance="full",node="0",limit="cgroup"}', values: 8e6x5 }
      - { series: 'numapool_room_limit_bytes{instance="full",node="1",limit="cgroup"}', values: 1e8x5 }
      - { series: 'numapool_room_bytes{instance="full",node="1",limit="cgroup"}', values: 8e6x5 }
      - { series: 'numapool_resident_bytes{instance="full",node="1",kind="heap"}', values: 9e7x5 }
      - { series: 'numapool_room_limit_bytes{instance="roomy",node="0",limit="cgroup"}', values: 1e8x5 }
      - { series: 'numapool_room_bytes{instance="roomy",node="0",limit="cgroup"}', values: 2e7x5 }
    alert_rule_test:
      - eval_time: 3m
        alertname: NumapoolCgroupAlmostFull
        exp_alerts:
          - exp_labels: { severity: critical, instance: full, limit: cgroup }
            exp_annotations: { summary: full has 8% of its cgroup's limit left }
      - { eval_time: 5m, alertname: NumapoolNodeAlmostFull }

  - name: growth
    interval: 1m
    input_series:
      - { series: 'numapool_room_limit_bytes{instance="leaking",node="0",limit="node"}', values: 1e9x40 }
      - { series: 'numapool_room_bytes{instance="leaking",node="0",limit="node"}', values: 6e8-1e7x40 }
      - { series: 'numapool_room_limit_bytes{instance="slow",node="0",limit="node"}', values: 1e9x40 }
      - { series: 'numapool_room_bytes{instance="slow",node="0",limit="node"}', values: 4e8-1e6x40 }
    alert_rule_test:
      - { eval_time: 20m, alertname: NumapoolFillingUp }
      - eval_time: 30m
        alertname: NumapoolFillingUp
        exp_alerts:
          - exp_labels: { severity: warning, instance: leaking, limit: node }
            exp_annotations: { summary: leaking will reach the node's limit within an hour }

  - name: refusals and waits
    interval: 1m
    input_series:
      - { series: 'numapool_failures_total{instance="refused",node="0",pool="global"}', values: 0x5 1x15 }
      - { series: 'numapool_failures_total{instance="long ago",node="0",pool="global"}', values: 9x20 }
      - { series: 'numapool_wait_seconds_total{instance="waiting",node="0",pool="global"}', values: 0+10x20 }
      - { series: 'numapool_wait_seconds_total{instance="seldom",node="0",pool="global"}', values: 0+1x20 }
    alert_rule_test:
      - eval_time: 7m
        alertname: NumapoolRequestsRefused
        exp_alerts:
          - exp_labels: { severity: critical, instance: refused, node: "0", pool: global }
            exp_annotations: { summary: "refused was refused memory on node 0; `numapool stat` says why" }
      - { eval_time: 15m, alertname: NumapoolRequestsRefused }
      - eval_time: 15m
        alertname: NumapoolRequestsWaiting
        exp_alerts:
          - exp_labels: { severity: warning, instance: waiting, node: "0", pool: global }
            exp_annotations: { summary: waiting spends time waiting for memory on node 0 }

  - name: where the memory is
    interval: 1m
    input_series:
      - { series: 'numapool_resident_bytes{instance="astray",node="0",kind="heap"}', values: 6e8x40 }
      - { series: 'numapool_resident_bytes{instance="astray",node="1",kind="unplaced"}', values: 4e8x40 }
      - { series: 'numapool_resident_bytes{instance="astray",node="1",kind="outside"}', values: 0x40 }
      - { series: 'numapool_remote_bytes{instance="astray",node="1"}', values: 4e8x40 }
      - { series: 'numapool_resident_bytes{instance="python",node="0",kind="heap"}', values: 1e7x40 }
      - { series: 'numapool_resident_bytes{instance="python",node="0",kind="outside"}', values: 9e7x40 }
      - { series: 'numapool_resident_bytes{instance="python",node="0",kind="file"}', values: 5e8x40 }
      - { series: 'numapool_remote_bytes{instance="python",node="0"}', values: 1e8x40 }
      - { series: 'numapool_resident_bytes{instance="tiny",node="0",kind="outside"}', values: 1e6x40 }
    alert_rule_test:
      - eval_time: 35m
        alertname: NumapoolRemoteMemory
        exp_alerts:
          - exp_labels: { severity: warning, instance: astray }
            exp_annotations: { summary: astray has 40% of its memory on nodes where it does not run }
      - eval_time: 35m
        alertname: NumapoolMemoryOutsideHeap
        exp_alerts:
          - exp_labels: { severity: info, instance: python }
            exp_annotations:
              summary: "python has 90% of its memory outside numapool's heap; `numapool stat` says more"
