# docs/metrics.md says what to do on each alert. The names of the scrape jobs must begin with
# "streamdp".
groups:
  - name: streamdp-service
    rules:
      - alert: StreamdpDown
        expr: up{job=~"streamdp.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: streamdp does not answer.

      # Service discovery forgets a dead target. Without workers, a learner looks merely idle.
      - alert: StreamdpGone
        expr: |
          group by (job) (last_over_time(up{job=~"streamdp.*"}[1d]))
          unless group by (job) (up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The job has no targets left.

      - alert: StreamdpNotPrivate
        expr: streamdp_private == 0
        labels: {severity: critical}
        annotations:
          summary: A seed is set, so the models are not private.

      - alert: StreamdpSourceDown
        expr: streamdp_source_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The source cannot be read.

      - alert: StreamdpModelTopicFailing
        expr: streamdp_model_topic_failing == 1 and streamdp_source_up == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Models do not reach their topic.

      # Without lag the stream is idle, which is healthy. So is an old model while its batch fills:
      # the count of waiting records then moves, or the lag falls now and then.
      - alert: StreamdpStalled
        expr: |
          sum without (stream) (streamdp_source_lag_records) > 0
          and sum without (stream) (resets(streamdp_source_lag_records[10m])) == 0
          and changes(streamdp_waiting_records[10m]) == 0
          and changes(streamdp_updates_total[10m]) == 0
          and streamdp_source_up == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Records have come, and none is read.

      - alert: StreamdpNotLearning
        expr: streamdp_source_up == 1 and ignoring (phase) streamdp_phase{phase="paused"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The source is up, but nothing is learned from it.

      - alert: StreamdpWorkerWaiting
        expr: streamdp_worker_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker gets no new model from the learner.

      - alert: StreamdpScorerStale
        expr: streamdp_model_source_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A scorer cannot get the newest model.

      - alert: StreamdpScorerStopped
        expr: streamdp_scorer_topic_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A scorer cannot score its topic.

      # Lag leaves out the records that wait in a batch.
      - alert: StreamdpLagGrowing
        expr: |
          sum without (stream) (streamdp_source_lag_records) > 10000
          and sum without (stream) (deriv(streamdp_source_lag_records[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Records arrive faster than they are read.

      # A gap found at start-up is there at the first scrape, where increase() cannot see it.
      - alert: StreamdpRecordsSkipped
        expr: |
          increase(streamdp_skipped_records_total[1h]) > 0
          or (
            streamdp_skipped_records_total > 0
            unless last_over_time(streamdp_skipped_records_total[10m] offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: Records were deleted before they were read.

      - alert: StreamdpRecordsLost
        expr: increase(streamdp_lost_records_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker claimed records and never sent their sum.

      # A slow stream rightly takes long, and so does one that is flushed in tiny batches.
      - alert: StreamdpStuckInDiscovery
        expr: |
          streamdp_updates_total > 10 and streamdp_records_total > 20000
          and ignoring (phase) streamdp_phase{phase="discovering"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Discovery should have ended by now.

  # These metrics are noised. Each must pass its limit by four standard deviations of the noise.
  # "Usual" is the mean over the day that ended an hour ago.
  # A high clipped share is normal, so it has no alert.
  - name: streamdp-quality
    rules:
      # Here the burden is on the model: it fires unless the model is plainly better than guessing.
      - alert: StreamdpNoBetterThanBaseRate
        expr: |
          streamdp_auc <= ignoring (metric) 0.51 + 3 * streamdp_noise_stddev{metric="auc"}
          or streamdp_accuracy_gain_ratio
          <= ignoring (metric) 0.01 + 3 * streamdp_noise_stddev{metric="accuracy_gain_ratio"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The model cannot be told from one that ignores every field.

      - alert: StreamdpRecordsRejected
        expr: |
          streamdp_rejected_ratio
          > ignoring (metric) 0.05 + 4 * streamdp_noise_stddev{metric="rejected_ratio"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of records are rejected.

      - alert: StreamdpUnknownFields
        expr: |
          streamdp_unknown_fields_ratio
          > ignoring (metric) 0.05 + 4 * streamdp_noise_stddev{metric="unknown_fields_ratio"}
          and ignoring (phase) streamdp_phase{phase="learning"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of records hold a field that the model does not know.

      - alert: StreamdpAccuracyDropped
        expr: |
          avg_over_time(streamdp_accuracy_ratio[1d] offset 1h) - streamdp_accuracy_ratio
          > ignoring (metric) 0.05 + 4 * sqrt(
            streamdp_noise_stddev{metric="accuracy_ratio"} ^ 2
            + avg_over_time(streamdp_noise_stddev{metric="accuracy_ratio"}[1d] offset 1h) ^ 2
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Accuracy is over 5 points below its usual level.

      - alert: StreamdpFieldShifted
        expr: |
          abs(
            streamdp_field_deviation_ratio
            - avg_over_time(streamdp_field_deviation_ratio[1d] offset 1h)
          )
          > ignoring (field, metric) group_left () 0.1 + 4 * sqrt(
            streamdp_noise_stddev{metric="field_deviation_ratio"} ^ 2
            + avg_over_time(streamdp_noise_stddev{metric="field_deviation_ratio"}[1d] offset 1h) ^ 2
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The values of {{ $labels.field }} have moved.

  # These come from a scorer's exact counts. Each must pass its limit by four times what chance
  # could add, so a few records raise none.
  - name: streamdp-scores
    rules:
      - alert: StreamdpScorerFieldLost
        expr: |
          increase(streamdp_scorer_field_faults_total[15m])
          / ignoring (field, fault) group_left () increase(streamdp_scorer_score_count[15m])
          - streamdp_scorer_usual_fault_ratio
          > ignoring (field, fault) group_left ()
          0.1 + 2 / sqrt(increase(streamdp_scorer_score_count[15m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The field {{ $labels.field }} is {{ $labels.fault }} in many scored records.

      # The largest gap between two cumulative histograms, as in Kolmogorov and Smirnov's test.
      - alert: StreamdpScoresShifted
        expr: |
          max by (job) (
            abs(
              sum by (job, le) (increase(streamdp_scorer_score_bucket[1h]))
              / ignoring (le) group_left () sum by (job) (increase(streamdp_scorer_score_count[1h]))
              - sum by (job, le) (increase(streamdp_scorer_score_bucket[1d] offset 1h))
              / ignoring (le) group_left ()
              sum by (job) (increase(streamdp_scorer_score_count[1d] offset 1h))
            )
          )
          > 0.15 + 2 * sqrt(
            1 / sum by (job) (increase(streamdp_scorer_score_count[1h]))
            + 1 / sum by (job) (increase(streamdp_scorer_score_count[1d] offset 1h))
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The last hour's scores are spread unlike those of the day before.
