# promtool test rules collector-config/prometheus/tests/*.yaml
rule_files: [../agent-alerts.yaml]

tests:
  - name: a tool that fails often pages, whoever calls it, and a pause does not dilute its rate
    interval: 1m
    input_series:
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="search", gen_ai_agent_name="a", truespan_outcome="error"}
        values: 0+2x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="search", gen_ai_agent_name="b", truespan_outcome="cancelled"}
        values: 0+1x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="search", gen_ai_agent_name="a", truespan_outcome="success"}
        values: 0+7x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="search", gen_ai_agent_name="a", truespan_outcome="interrupted"}
        values: 0+100x30
    alert_rule_test:
      - { eval_time: 4m, alertname: ToolFailureRateHigh, exp_alerts: [] }
      - eval_time: 20m
        alertname: ToolFailureRateHigh
        exp_alerts:
          - exp_labels: { severity: page, service_name: shop, gen_ai_tool_name: search }
            exp_annotations: { summary: "shop: 30% of calls to search fail" }

  - name: a low rate, a handful of calls, a bystander and an invented name page nobody
    interval: 1m
    input_series:
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="busy", truespan_outcome="error"}
        values: 0+10x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="busy", truespan_outcome="success"}
        values: 0+90x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="rare", truespan_outcome="error"}
        values: 0x12 2x18
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="bystander", truespan_outcome="error", truespan_forced_end="parent_failed"}
        values: 0+10x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="(unknown tool)", truespan_outcome="error"}
        values: 0+10x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="(unknown agent)", truespan_outcome="error"}
        values: 0+10x30
    promql_expr_test:
      - &silence { eval_time: 20m, expr: ALERTS, exp_samples: [] }

  - name: a pause for approval never pages
    interval: 1m
    input_series:
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="refund", truespan_outcome="interrupted"}
        values: 0+50x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="refund", truespan_outcome="success"}
        values: 0+1x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="clerk", truespan_outcome="interrupted", truespan_forced_end="parent_ended"}
        values: 0+50x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="clerk", truespan_outcome="interrupted"}
        values: 0+50x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="run", gen_ai_agent_name="lead", truespan_outcome="interrupted"}
        values: 0+50x30
    promql_expr_test: [*silence]

  - name: failing hand-offs page although every run answers
    interval: 1m
    input_series:
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="researcher", truespan_outcome="error"}
        values: 0+1x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="researcher", truespan_outcome="success"}
        values: 0+4x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="writer", truespan_outcome="error"}
        values: 0+1x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="writer", truespan_outcome="success"}
        values: 0+19x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="run", gen_ai_agent_name="lead", truespan_outcome="success"}
        values: 0+5x30
    alert_rule_test:
      - { eval_time: 20m, alertname: RunFailureRateHigh, exp_alerts: [] }
      - eval_time: 20m
        alertname: DelegationFailureRateHigh
        exp_alerts:
          - exp_labels: { severity: page, service_name: shop, gen_ai_agent_name: researcher }
            exp_annotations: { summary: "shop: 20% of hand-offs to researcher fail" }

  - name: failing runs page once, and not again for the hand-offs that they took down
    interval: 1m
    input_series:
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="run", gen_ai_agent_name="lead", truespan_outcome="error"}
        values: 0+1x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="run", gen_ai_agent_name="lead", truespan_outcome="error", truespan_forced_end="process_died"}
        values: 0+1x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="run", gen_ai_agent_name="lead", truespan_outcome="success"}
        values: 0+2x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="researcher", truespan_outcome="error", truespan_forced_end="parent_failed"}
        values: 0+2x30
    alert_rule_test:
      - { eval_time: 20m, alertname: DelegationFailureRateHigh, exp_alerts: [] }
      - eval_time: 20m
        alertname: RunFailureRateHigh
        exp_alerts:
          - exp_labels: { severity: page, service_name: shop, gen_ai_agent_name: lead }
            exp_annotations: { summary: "shop: 50% of runs of lead fail" }

  - name: unknown outcomes raise a ticket when they rise, and not where they were always common
    interval: 1m
    input_series:
      - series: truespan_steps_calls_total{service_name="shop", truespan_outcome="success"}
        values: 0+8x180
      - series: truespan_steps_calls_total{service_name="shop", truespan_outcome="unknown"}
        values: _x150 0+2x30
      - series: truespan_steps_calls_total{service_name="steady", truespan_outcome="success"}
        values: 0+8x180
      - series: truespan_steps_calls_total{service_name="steady", truespan_outcome="unknown"}
        values: 0+2x180
    alert_rule_test:
      - { eval_time: 140m, alertname: UnknownOutcomesRising, exp_alerts: [] }
      - eval_time: 175m
        alertname: UnknownOutcomesRising
        exp_alerts:
          - exp_labels: { severity: ticket, service_name: shop }
            exp_annotations: { summary: "shop: 20% of steps end with no known outcome" }

  - name: one death pages at once and then clears, and a late result is no death
    interval: 1m
    input_series:
      - series: truespan_records_calls_total{service_name="shop", truespan_record="process_died"}
        values: _x5 0 1x30
      - series: truespan_records_calls_total{service_name="slow", truespan_record="late_result"}
        values: 0+1x36
    alert_rule_test:
      - eval_time: 7m
        alertname: AgentProcessDied
        exp_alerts:
          - exp_labels: { severity: page, service_name: shop }
            exp_annotations: { summary: "shop: a process died with steps open" }
      - { eval_time: 30m, alertname: AgentProcessDied, exp_alerts: [] }

  - name: a rejected approval never pages
    interval: 1m
    input_series:
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="tool", gen_ai_tool_name="refund", truespan_outcome="error", truespan_declined="true"}
        values: 0+50x30
      - series: truespan_steps_calls_total{service_name="shop", truespan_kind="delegation", gen_ai_agent_name="clerk", truespan_outcome="error", truespan_declined="true"}
        values: 0+50x30
    promql_expr_test: [*silence]

  - name: steps that hang open a ticket
    interval: 1m
    input_series:
      - series: truespan_records_calls_total{service_name="shop", truespan_record="still_running"}
        values: 0 0 1 2 2 3 3 3 3 4x20
    alert_rule_test:
      - { eval_time: 2m, alertname: StepsStillRunning, exp_alerts: [] }
      - eval_time: 12m
        alertname: StepsStillRunning
        exp_alerts:
          - exp_labels: { severity: ticket, service_name: shop }
            exp_annotations: { summary: "shop: steps have been running for long with no progress" }
