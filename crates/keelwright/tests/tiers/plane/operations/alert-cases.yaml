# For `promtool test rules`. Each case has one sample a minute, and says which alerts fire when.
rule_files: [../../../../../../examples/alerts.yaml]
tests:
  - name: a busy installation with ordinary waits and conflicts raises nothing
    interval: 1m
    input_series:
      - &leader {series: 'keelwright_leading{group="fleet", pod="a"}', values: 1x60}
      - {series: 'keelwright_leading{group="fleet", pod="b"}', values: 0x60}
      - {series: 'keelwright_waiting_objects{kind="Machine", reason="DrainingNode"}', values: 5x60}
      - {series: 'keelwright_waiting_objects{kind="Machine", reason="StepFailed"}', values: 1x10 0x50}
      - {series: 'keelwright_api_requests_total{server="management", code="200"}', values: 0+100x60}
      - {series: 'keelwright_api_requests_total{server="management", code="409"}', values: 0+50x60}
      - {series: 'keelwright_api_requests_total{server="management", code="500"}', values: 0+10x60}
      - {series: 'keelwright_api_requests_total{server="workload", code="none"}', values: 0+500x60}
      - {series: 'keelwright_queue_delay_seconds_bucket{kind="Machine", le="4.096"}', values: 0+95x60}
      - {series: 'keelwright_queue_delay_seconds_bucket{kind="Machine", le="65.536"}', values: 0+100x60}
      - {series: 'keelwright_queue_delay_seconds_bucket{kind="Machine", le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a change of leader passes, and the loss of the last one does not
    interval: 1m
    input_series:
      - {series: 'keelwright_leading{group="fleet", pod="a"}', values: 1x4 0x55}
      - {series: 'keelwright_leading{group="fleet", pod="b"}', values: 0x6 1x12 stale}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 24m, exp_samples: []}
      - expr: &firing 'count by (alertname, kind) (ALERTS{alertstate="firing"})'
        eval_time: 25m
        exp_samples: [{labels: '{alertname="KeelwrightHasNoLeader"}', value: 1}]

  - name: failures, loops and unfinished restores that last
    interval: 1m
    input_series:
      - *leader
      - {series: 'keelwright_waiting_objects{kind="Machine", reason="StepFailed"}', values: 2x60}
      - {series: 'keelwright_waiting_objects{kind="Cluster", reason="WriteLoop"}', values: 1x60}
      - {series: 'keelwright_waiting_objects{kind="MachineSet", reason="RestoreIncomplete"}', values: 1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KeelwrightKeepsFailing", kind="Machine"}', value: 1}
          - {labels: '{alertname="KeelwrightWriteLoop", kind="Cluster"}', value: 1}
          - {labels: '{alertname="KeelwrightRestoreIncomplete"}', value: 1}

  - name: an API server that sheds load, and passes that start late
    interval: 1m
    input_series:
      - *leader
      - {series: 'keelwright_api_requests_total{server="management", code="200"}', values: 0+85x60}
      - {series: 'keelwright_api_requests_total{server="management", code="429"}', values: 0+4x60}
      - {series: 'keelwright_api_requests_total{server="management", code="503"}', values: 0+4x60}
      - {series: 'keelwright_api_requests_total{server="management", code="none"}', values: 0+4x60}
      - {series: 'keelwright_queue_delay_seconds_bucket{kind="Machine", le="16.384"}', values: 0+80x60}
      - {series: 'keelwright_queue_delay_seconds_bucket{kind="Machine", le="65.536"}', values: 0+100x60}
      - {series: 'keelwright_queue_delay_seconds_bucket{kind="Machine", le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="KeelwrightCannotReachItsApiServer"}', value: 1}
          - {labels: '{alertname="KeelwrightIsBehind", kind="Machine"}', value: 1}
