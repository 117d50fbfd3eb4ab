# promtool test rules deploy/prometheus/alerts.test.yml
# Each test has a job that must alert, beside jobs that come close and must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: down, but not for a restart or another program
    interval: 1m
    input_series:
      - {series: 'up{job="streamdp"}', values: 1 0x10}
      - {series: 'up{job="streamdp-restarted"}', values: 1x5 0x2 1x2}
      - {series: 'up{job="other"}', values: 0x11}
    alert_rule_test:
      - alertname: StreamdpDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: streamdp, severity: critical}
            exp_annotations: {summary: streamdp does not answer.}

  - name: every worker gone, but not one of two
    interval: 1m
    input_series:
      - {series: 'up{job="streamdp-worker", instance="a"}', values: 1x2 stale}
      - {series: 'up{job="streamdp-fewer-worker", instance="a"}', values: 1x2 stale}
      - {series: 'up{job="streamdp-fewer-worker", instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: StreamdpGone, eval_time: 6m, exp_alerts: []}
      - alertname: StreamdpGone
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: streamdp-worker, severity: critical}
            exp_annotations: {summary: The job has no targets left.}

  - name: seeded
    interval: 1m
    input_series:
      - {series: 'streamdp_private{job="seeded"}', values: 0x1}
      - {series: 'streamdp_private{job="private"}', values: 1x1}
    alert_rule_test:
      - alertname: StreamdpNotPrivate
        eval_time: 0m
        exp_alerts:
          - exp_labels: {job: seeded, severity: critical}
            exp_annotations: {summary: "A seed is set, so the models are not private."}

  - name: not learning, but not for an outage
    interval: 1m
    input_series:
      - {series: 'streamdp_phase{job="spent", phase="paused"}', values: 1x20}
      - {series: 'streamdp_source_up{job="spent"}', values: 1x20}
      - {series: 'streamdp_phase{job="down", phase="paused"}', values: 1x20}
      - {series: 'streamdp_source_up{job="down"}', values: 0x20}
      - {series: 'streamdp_phase{job="well", phase="paused"}', values: 0x20}
      - {series: 'streamdp_phase{job="well", phase="learning"}', values: 1x20}
      - {series: 'streamdp_source_up{job="well"}', values: 1x20}
    alert_rule_test:
      - alertname: StreamdpNotLearning
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: spent, severity: warning}
            exp_annotations: {summary: "The source is up, but nothing is learned from it."}

  - name: source down, but not for a broker's restart
    interval: 1m
    input_series:
      - {series: 'streamdp_source_up{job="down"}', values: 1 0x10}
      - {series: 'streamdp_source_up{job="brief"}', values: 1x5 0x2 1x2}
    alert_rule_test:
      - alertname: StreamdpSourceDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: down, severity: critical}
            exp_annotations: {summary: The source cannot be read.}

  - name: model topic failing, but not when all of Kafka is away
    interval: 1m
    input_series:
      - {series: 'streamdp_model_topic_failing{job="failing"}', values: 0 1x10}
      - {series: 'streamdp_source_up{job="failing"}', values: 1x11}
      - {series: 'streamdp_model_topic_failing{job="away"}', values: 0 1x10}
      - {series: 'streamdp_source_up{job="away"}', values: 1 0x10}
    alert_rule_test:
      - alertname: StreamdpModelTopicFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: failing, severity: critical}
            exp_annotations: {summary: Models do not reach their topic.}

  - name: stalled, but not when idle, busy, cut off or filling a batch
    interval: 1m
    input_series:
      - {series: 'streamdp_source_lag_records{job="stalled", stream="t:0"}', values: 900x30}
      - {series: 'streamdp_source_lag_records{job="stalled", stream="t:1"}', values: 0x30}
      - {series: 'streamdp_updates_total{job="stalled"}', values: 7x30}
      - {series: 'streamdp_source_up{job="stalled"}', values: 1x30}
      - {series: 'streamdp_source_lag_records{job="idle", stream="t:0"}', values: 0x29 1}
      - {series: 'streamdp_updates_total{job="idle"}', values: 7x30}
      - {series: 'streamdp_source_up{job="idle"}', values: 1x30}
      - {series: 'streamdp_source_lag_records{job="busy", stream="t:0"}', values: 900x30}
      - {series: 'streamdp_updates_total{job="busy"}', values: 7+1x30}
      - {series: 'streamdp_source_up{job="busy"}', values: 1x30}
      - {series: 'streamdp_source_lag_records{job="cut-off", stream="t:0"}', values: 900x30}
      - {series: 'streamdp_updates_total{job="cut-off"}', values: 7x30}
      - {series: 'streamdp_source_up{job="cut-off"}', values: 0x30}
      - {series: 'streamdp_waiting_records{job="stalled"}', values: 500x30}
      - {series: 'streamdp_waiting_records{job="idle"}', values: 500x30}
      - {series: 'streamdp_waiting_records{job="busy"}', values: 500x30}
      - {series: 'streamdp_waiting_records{job="cut-off"}', values: 500x30}
      - {series: 'streamdp_source_lag_records{job="filling", stream="t:0"}', values: 900x30}
      - {series: 'streamdp_waiting_records{job="filling"}', values: 0+8192x30}
      - {series: 'streamdp_updates_total{job="filling"}', values: 7x30}
      - {series: 'streamdp_source_up{job="filling"}', values: 1x30}
      - {series: 'streamdp_source_lag_records{job="trickling", stream="t:0"}', values: 1+1x7 1+1x7 1+1x7 1+1x7}
      - {series: 'streamdp_waiting_records{job="trickling"}', values: 500x30}
      - {series: 'streamdp_updates_total{job="trickling"}', values: 7x30}
      - {series: 'streamdp_source_up{job="trickling"}', values: 1x30}
    alert_rule_test:
      - alertname: StreamdpStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: stalled, severity: critical}
            exp_annotations: {summary: "Records have come, and none is read."}

  - name: a worker waiting, but not for the learner's restart
    interval: 1m
    input_series:
      - {series: 'streamdp_worker_paused{job="waiting"}', values: 0 1x10}
      - {series: 'streamdp_worker_paused{job="brief"}', values: 0x5 1x2 0x2}
    alert_rule_test:
      - alertname: StreamdpWorkerWaiting
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: waiting, severity: critical}
            exp_annotations: {summary: A worker gets no new model from the learner.}

  - name: lag growing, but not when small or catching up
    interval: 1m
    input_series:
      - {series: 'streamdp_source_lag_records{job="growing", stream="t:0"}', values: 6000+99x30}
      - {series: 'streamdp_source_lag_records{job="growing", stream="t:1"}', values: 6000x30}
      - {series: 'streamdp_source_lag_records{job="small", stream="t:0"}', values: 0+99x30}
      - {series: 'streamdp_source_lag_records{job="shrinking", stream="t:0"}', values: 90000-99x30}
    alert_rule_test:
      - {alertname: StreamdpLagGrowing, eval_time: 10m, exp_alerts: []}
      - alertname: StreamdpLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: growing, severity: warning}
            exp_annotations: {summary: Records arrive faster than they are read.}

  - name: skipped while running or at start-up, but not long ago
    interval: 1m
    input_series:
      - {series: 'streamdp_skipped_records_total{job="running"}', values: 0x80 500x10}
      - {series: 'streamdp_skipped_records_total{job="started"}', values: _x80 500x10}
      - {series: 'streamdp_skipped_records_total{job="long-ago"}', values: 0 500x90}
      - {series: 'streamdp_skipped_records_total{job="new"}', values: _x80 0x10}
    alert_rule_test:
      - alertname: StreamdpRecordsSkipped
        eval_time: 90m
        exp_alerts:
          - exp_labels: {job: running, severity: warning}
            exp_annotations: {summary: Records were deleted before they were read.}
          - exp_labels: {job: started, severity: warning}
            exp_annotations: {summary: Records were deleted before they were read.}

  - name: lost, but not before a restart
    interval: 1m
    input_series:
      - {series: 'streamdp_lost_records_total{job="lost"}', values: 0x5 160x5}
      - {series: 'streamdp_lost_records_total{job="restarted"}', values: _x5 160x5}
    alert_rule_test:
      - alertname: StreamdpRecordsLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: lost, severity: warning}
            exp_annotations: {summary: A worker claimed records and never sent their sum.}

  - name: stuck in discovery, but not when slow, done or flushed often
    interval: 1m
    input_series:
      - {series: 'streamdp_phase{job="stuck", phase="discovering"}', values: 1x70}
      - {series: 'streamdp_updates_total{job="stuck"}', values: 0+5x70}
      - {series: 'streamdp_phase{job="slow", phase="discovering"}', values: 1x70}
      - {series: 'streamdp_updates_total{job="slow"}', values: 1x60 2x10}
      - {series: 'streamdp_phase{job="done", phase="discovering"}', values: 1 0x70}
      - {series: 'streamdp_updates_total{job="done"}', values: 0+5x70}
      - {series: 'streamdp_phase{job="flushed", phase="discovering"}', values: 1x70}
      - {series: 'streamdp_updates_total{job="flushed"}', values: 0+5x70}
      - {series: 'streamdp_records_total{job="flushed"}', values: 0+10x70}
      - {series: 'streamdp_records_total{job="stuck"}', values: 0+50000x70}
      - {series: 'streamdp_records_total{job="slow"}', values: 30000x70}
      - {series: 'streamdp_records_total{job="done"}', values: 0+50000x70}
    alert_rule_test:
      - {alertname: StreamdpStuckInDiscovery, eval_time: 50m, exp_alerts: []}
      - alertname: StreamdpStuckInDiscovery
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: stuck, severity: warning}
            exp_annotations: {summary: Discovery should have ended by now.}

  - name: rejected, but not within the noise
    interval: 1m
    input_series:
      - {series: 'streamdp_rejected_ratio{job="clear"}', values: 0.12x15}
      - {series: 'streamdp_noise_stddev{job="clear", metric="rejected_ratio"}', values: 0.01x15}
      - {series: 'streamdp_rejected_ratio{job="noisy"}', values: 0.12x15}
      - {series: 'streamdp_noise_stddev{job="noisy", metric="rejected_ratio"}', values: 0.02x15}
    alert_rule_test:
      - {alertname: StreamdpRecordsRejected, eval_time: 5m, exp_alerts: []}
      - alertname: StreamdpRecordsRejected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: clear, severity: warning}
            exp_annotations: {summary: Over 5% of records are rejected.}

  - name: unknown fields, but not within the noise or during discovery
    interval: 1m
    input_series:
      - {series: 'streamdp_unknown_fields_ratio{job="clear"}', values: 0.12x35}
      - {series: 'streamdp_noise_stddev{job="clear", metric="unknown_fields_ratio"}', values: 0.01x35}
      - {series: 'streamdp_phase{job="clear", phase="learning"}', values: 1x35}
      - {series: 'streamdp_unknown_fields_ratio{job="noisy"}', values: 0.12x35}
      - {series: 'streamdp_noise_stddev{job="noisy", metric="unknown_fields_ratio"}', values: 0.02x35}
      - {series: 'streamdp_phase{job="noisy", phase="learning"}', values: 1x35}
      - {series: 'streamdp_unknown_fields_ratio{job="new"}', values: 1x35}
      - {series: 'streamdp_noise_stddev{job="new", metric="unknown_fields_ratio"}', values: 0.01x35}
      - {series: 'streamdp_phase{job="new", phase="learning"}', values: 0x35}
    alert_rule_test:
      - {alertname: StreamdpUnknownFields, eval_time: 20m, exp_alerts: []}
      - alertname: StreamdpUnknownFields
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: clear, severity: warning}
            exp_annotations: {summary: Over 5% of records hold a field that the model does not know.}

  - name: accuracy dropped, but not within today's or yesterday's noise, and not risen
    interval: 1m
    input_series:
      - {series: 'streamdp_accuracy_ratio{job="clear"}', values: 0.85x70 0.72x20}
      - {series: 'streamdp_noise_stddev{job="clear", metric="accuracy_ratio"}', values: 0.01x90}
      - {series: 'streamdp_accuracy_ratio{job="noisy"}', values: 0.85x70 0.72x20}
      - {series: 'streamdp_noise_stddev{job="noisy", metric="accuracy_ratio"}', values: 0.01x70 0.02x20}
      - {series: 'streamdp_accuracy_ratio{job="was-noisy"}', values: 0.85x70 0.72x20}
      - {series: 'streamdp_noise_stddev{job="was-noisy", metric="accuracy_ratio"}', values: 0.02x70 0.01x20}
      - {series: 'streamdp_accuracy_ratio{job="risen"}', values: 0.72x70 0.85x20}
      - {series: 'streamdp_noise_stddev{job="risen", metric="accuracy_ratio"}', values: 0.01x90}
    alert_rule_test:
      - {alertname: StreamdpAccuracyDropped, eval_time: 80m, exp_alerts: []}
      - alertname: StreamdpAccuracyDropped
        eval_time: 90m
        exp_alerts:
          - exp_labels: {job: clear, severity: warning}
            exp_annotations: {summary: Accuracy is over 5 points below its usual level.}

  - name: a field shifted either way, but not within the noise
    interval: 1m
    input_series:
      - {series: 'streamdp_field_deviation_ratio{job="clear", field="up"}', values: 0.5x70 0.8x20}
      - {series: 'streamdp_field_deviation_ratio{job="clear", field="down"}', values: 0.5x70 0.2x20}
      - {series: 'streamdp_field_deviation_ratio{job="clear", field="same"}', values: 0.9x90}
      - {series: 'streamdp_noise_stddev{job="clear", metric="field_deviation_ratio"}', values: 0.02x90}
      - {series: 'streamdp_field_deviation_ratio{job="noisy", field="up"}', values: 0.5x70 0.8x20}
      - {series: 'streamdp_noise_stddev{job="noisy", metric="field_deviation_ratio"}', values: 0.04x90}
    alert_rule_test:
      - {alertname: StreamdpFieldShifted, eval_time: 80m, exp_alerts: []}
      - alertname: StreamdpFieldShifted
        eval_time: 90m
        exp_alerts:
          - exp_labels: {job: clear, field: up, severity: warning}
            exp_annotations: {summary: The values of up have moved.}
          - exp_labels: {job: clear, field: down, severity: warning}
            exp_annotations: {summary: The values of down have moved.}

  - name: no better than the base rate, but not if it is better by more than the noise
    interval: 1m
    input_series:
      - {series: 'streamdp_auc{job="useless"}', values: 0.43x40}
      - {series: 'streamdp_noise_stddev{job="useless", metric="auc"}', values: 0.01x40}
      - {series: 'streamdp_auc{job="noisy"}', values: 0.6x40}
      - {series: 'streamdp_noise_stddev{job="noisy", metric="auc"}', values: 0.04x40}
      - {series: 'streamdp_auc{job="weak"}', values: 0.6x40}
      - {series: 'streamdp_noise_stddev{job="weak", metric="auc"}', values: 0.02x40}
      - {series: 'streamdp_auc{job="young"}', values: 0.5x15 0.8x25}
      - {series: 'streamdp_noise_stddev{job="young", metric="auc"}', values: 0.02x40}
      - {series: 'streamdp_accuracy_gain_ratio{job="many-useless"}', values: 0.03x40}
      - {series: 'streamdp_noise_stddev{job="many-useless", metric="accuracy_gain_ratio"}', values: 0.01x40}
      - {series: 'streamdp_accuracy_gain_ratio{job="many"}', values: 0.05x40}
      - {series: 'streamdp_noise_stddev{job="many", metric="accuracy_gain_ratio"}', values: 0.01x40}
    alert_rule_test:
      - alertname: StreamdpNoBetterThanBaseRate
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: useless, severity: warning}
            exp_annotations: &guessing {summary: The model cannot be told from one that ignores every field.}
          - {exp_labels: {job: noisy, severity: warning}, exp_annotations: *guessing}
          - {exp_labels: {job: many-useless, severity: warning}, exp_annotations: *guessing}

  - name: a scorer without its models or its topic, but not for a restart
    interval: 1m
    input_series:
      - {series: 'streamdp_model_source_up{job="stale"}', values: 1 0x20}
      - {series: 'streamdp_model_source_up{job="brief"}', values: 1x10 0x10}
      - {series: 'streamdp_scorer_topic_up{job="stopped"}', values: 1 0x20}
      - {series: 'streamdp_scorer_topic_up{job="brief"}', values: 1x17 0x3}
    alert_rule_test:
      - alertname: StreamdpScorerStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: stale, severity: warning}
            exp_annotations: {summary: A scorer cannot get the newest model.}
      - alertname: StreamdpScorerStopped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: stopped, severity: critical}
            exp_annotations: {summary: A scorer cannot score its topic.}

  - name: a lost field, but not one that is often absent, nor in a few records or none
    interval: 1m
    input_series:
      - {series: 'streamdp_scorer_score_count{job="busy"}', values: 0+100x40}
      - {series: 'streamdp_scorer_field_faults_total{job="busy", field="age", fault="missing"}', values: 0x20 50+50x19}
      - {series: 'streamdp_scorer_usual_fault_ratio{job="busy", field="age", fault="missing"}', values: 0x40}
      - {series: 'streamdp_scorer_field_faults_total{job="busy", field="note", fault="missing"}', values: 0+65x40}
      - {series: 'streamdp_scorer_usual_fault_ratio{job="busy", field="note", fault="missing"}', values: 0.6x40}
      - {series: 'streamdp_scorer_score_count{job="slow"}', values: 0x30 10x10}
      - {series: 'streamdp_scorer_field_faults_total{job="slow", field="age", fault="missing"}', values: 0x30 4x10}
      - {series: 'streamdp_scorer_usual_fault_ratio{job="slow", field="age", fault="missing"}', values: 0x40}
    alert_rule_test:
      - {alertname: StreamdpScorerFieldLost, eval_time: 20m, exp_alerts: []}
      - alertname: StreamdpScorerFieldLost
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: busy, field: age, fault: missing, severity: critical}
            exp_annotations: {summary: The field age is missing in many scored records.}

  - name: scores that shift, but not a steady scorer's or an idle one's
    interval: 1m
    input_series:
      - {series: 'streamdp_scorer_score_count{job="shifted"}', values: 0+100x200}
      - {series: 'streamdp_scorer_score_bucket{job="shifted", le="0.5"}', values: 0+80x120 9640+40x79}
      - {series: 'streamdp_scorer_score_count{job="steady"}', values: 0+100x200}
      - {series: 'streamdp_scorer_score_bucket{job="steady", le="0.5"}', values: 0+80x120 9670+70x79}
      - {series: 'streamdp_scorer_score_count{job="idle"}', values: 0+100x120 12000x79}
      - {series: 'streamdp_scorer_score_bucket{job="idle", le="0.5"}', values: 0+80x120 9600x79}
    alert_rule_test:
      - {alertname: StreamdpScoresShifted, eval_time: 120m, exp_alerts: []}
      - alertname: StreamdpScoresShifted
        eval_time: 190m
        exp_alerts:
          - exp_labels: {job: shifted, severity: warning}
            exp_annotations: {summary: The last hour's scores are spread unlike those of the day before.}
