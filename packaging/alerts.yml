# Prometheus alert rules for numapool's metrics. List this file under `rule_files`.
# docs/observing.md explains the figures; `promtool test rules alerts-test.yml` tests the rules.
groups:
  - name: numapool
    rules:
      # A full node matters only to a program that has memory there.
      - alert: NumapoolNodeAlmostFull
        expr: |
          numapool_room_bytes{limit!="cgroup"} / numapool_room_limit_bytes < 0.1
          and ignoring (limit)
          sum without (kind) (numapool_resident_bytes{kind!="file"}) > 16 * 2^20
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} has {{ $value | humanizePercentage }} of the {{ $labels.limit }}'s
            limit left on node {{ $labels.node }}

      # All nodes share the cgroup's room, so this fires once for them all.
      - alert: NumapoolCgroupAlmostFull
        expr: |
          min without (node) (numapool_room_bytes{limit="cgroup"} / numapool_room_limit_bytes) < 0.1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} has {{ $value | humanizePercentage }} of its cgroup's limit left

      - alert: NumapoolFillingUp
        expr: |
          min without (node) (
            predict_linear(numapool_room_bytes[30m], 3600) < 0
            and numapool_room_bytes / numapool_room_limit_bytes < 0.5
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} will reach the {{ $labels.limit }}'s limit within an hour"

      - alert: NumapoolRequestsRefused
        expr: increase(numapool_failures_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} was refused memory on node {{ $labels.node }}; `numapool stat`
            says why

      - alert: NumapoolRequestsWaiting
        expr: rate(numapool_wait_seconds_total[5m]) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} spends time waiting for memory on node {{ $labels.node }}"

      - alert: NumapoolRemoteMemory
        expr: |
          (sum without (node) (numapool_remote_bytes) > 256 * 2^20)
          / sum without (node, kind) (numapool_resident_bytes{kind!="file"}) > 0.25
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} has {{ $value | humanizePercentage }} of its memory on nodes where
            it does not run

      - alert: NumapoolMemoryOutsideHeap
        expr: |
          (sum without (node, kind) (numapool_resident_bytes{kind="outside"}) > 64 * 2^20)
          / sum without (node, kind) (numapool_resident_bytes{kind!~"file|shared"}) > 0.5
        for: 30m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.instance }} has {{ $value | humanizePercentage }} of its memory outside
            numapool's heap; `numapool stat` says more
