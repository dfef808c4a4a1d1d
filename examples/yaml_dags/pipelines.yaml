# Each entry becomes a DAG. Under `runtime serve`, a saved change is live within a second.
sales_report:
  schedule: "0 6 * * *"
  steps:
    extract: {run: "echo 1200"}
    check: {run: "echo ok", after: [extract]}
    publish: {run: "echo published", after: [extract, check]}

cleanup:
  steps:
    sweep: {run: "echo swept"}
