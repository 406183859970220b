# docs/monitoring.md says what to do about each. The counts of answers keep a quiet hour from alerting.
groups:
  - name: service
    rules:
      - alert: DemurDown
        expr: up{job="demur"} == 0 or demur_ready == 0 or absent(up{job="demur"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The service does not answer, or its engine has failed.

      - alert: DemurErrors
        expr: |
          sum by (route, status) (rate(demur_requests_total{status!~"200|503"}[15m]))
            / on (route) group_left () sum by (route) (rate(demur_requests_total[15m]))
          > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of requests to {{ $labels.route }} get status {{ $labels.status }}.

      - alert: DemurSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(demur_request_duration_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One prediction request in twenty takes over 2.5 seconds.

      - alert: DemurShedding
        expr: sum(rate(demur_requests_total{status="503"}[5m])) / sum(rate(demur_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of prediction requests are turned away with 503.

      - alert: DemurRecordDown
        expr: demur_record_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The record cannot be reached or written, so predictions are refused.

  - name: feed
    rules:
      - record: variable:demur_values_unusable:increase1h
        expr: |
          sum by (variable) (
            increase(demur_values_dropped_total{reason=~"impossible_value|unknown_unit|not_a_number"}[1h])
          )

      - alert: DemurValuesDropped
        expr: |
          variable:demur_values_unusable:increase1h
            / (variable:demur_values_unusable:increase1h + sum by (variable) (increase(demur_values_used_total[1h])))
          > 0.05
          and variable:demur_values_unusable:increase1h >= 20
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of the values of {{ $labels.variable }} cannot be used.

      - alert: DemurVariableVanished
        expr: |
          sum by (variable) (increase(demur_variable_present_total[1h]))
            / scalar(sum(increase(demur_predictions_total[1h])) >= 30)
          < 0.25 * (
            sum by (variable) (increase(demur_variable_present_total[7d] offset 1h))
              / scalar(sum(increase(demur_predictions_total[7d] offset 1h)))
            > 0.5
          )
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Most stays had {{ $labels.variable }} in the past week, and now few do.

  - name: model
    rules:
      - alert: DemurDeferralsDoubled
        expr: |
          sum(increase(demur_predictions_total{risk="deferred"}[6h]))
            / (sum(increase(demur_predictions_total[6h])) >= 100)
          > 2 * max(demur_reference_deferred_ratio)
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The model defers over twice as often as it did on its own stays.

      # The largest gap between two cumulative distributions, as Kolmogorov and Smirnov measure it
      - record: demur:mortality_probability:drift1d
        expr: |
          max(abs(
            sum by (le) (increase(demur_mortality_probability_bucket[1d]))
              / on () group_left () (sum(increase(demur_mortality_probability_count[1d])) >= 100)
            - max by (le) (demur_reference_mortality_probability_ratio)
          ))

      - record: demur:epistemic_variance:drift1d
        expr: |
          max(abs(
            sum by (le) (increase(demur_epistemic_variance_bucket[1d]))
              / on () group_left () (sum(increase(demur_epistemic_variance_count[1d])) >= 100)
            - max by (le) (demur_reference_epistemic_variance_ratio)
          ))

      - alert: DemurRiskDrift
        expr: demur:mortality_probability:drift1d > 0.3
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: The risks are spread otherwise than on the checkpoint's own stays.

      - alert: DemurVarianceDrift
        expr: demur:epistemic_variance:drift1d > 0.3
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: The epistemic variance is spread otherwise than on the checkpoint's own stays.

      # Off by a quarter and by three standard deviations, once most outcomes are in
      - alert: DemurCalibrationOff
        expr: |
          max by (version) (
            (demur_live_observed_over_expected > 1.25 or demur_live_observed_over_expected < 0.8)
            and abs(demur_live_observed_deaths - demur_live_expected_deaths) > 3 * sqrt(demur_live_expected_deaths)
            and demur_live_expected_deaths >= 10
            and demur_live_stays_with_outcome >= 4 * demur_live_stays_awaiting_outcome
          )
          and on (version) demur_model_info == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Deaths differ from what model {{ $labels.version }} expected.
