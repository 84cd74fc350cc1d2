# Prometheus rules for an installation. See docs/reference/operations.md.
groups:
  - name: keelwright
    rules:
      # With several sets of controllers, repeat this one with each set's `job` label.
      - alert: KeelwrightHasNoLeader
        expr: absent(keelwright_leading{group="fleet"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process runs the controllers, so nothing is repaired or scaled.
      - alert: KeelwrightKeepsFailing
        expr: sum by (kind, reason) (keelwright_waiting_objects{reason=~"StepFailed|ObserveFailed|Malformed|NotesUnreadable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Passes over {{ $value }} {{ $labels.kind }} objects keep failing. Their events say why."
      - alert: KeelwrightWriteLoop
        expr: sum by (kind) (keelwright_waiting_objects{reason="WriteLoop"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Something keeps undoing a field for a {{ $labels.kind }}. `keelwright doctor` names it."
      - alert: KeelwrightRestoreIncomplete
        expr: sum(keelwright_waiting_objects{reason="RestoreIncomplete"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Restored objects still wait for their children, and are not repaired meanwhile.
      - alert: KeelwrightCannotReachItsApiServer
        expr: >-
          sum(rate(keelwright_api_requests_total{server="management", code=~"none|5..|429"}[5m]))
          / sum(rate(keelwright_api_requests_total{server="management"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the requests to the management cluster fail.
      - alert: KeelwrightIsBehind
        expr: histogram_quantile(0.9, sum by (kind, le) (rate(keelwright_queue_delay_seconds_bucket[10m]))) > 15
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Passes over {{ $labels.kind }} objects start late. The process or the API server lacks CPU."
