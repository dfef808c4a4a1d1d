default:
  default_args: {owner: data, retries: 1, start_date: 2024-01-01}
factory_dag:
  schedule: "0 3 * * *"
  catchup: false
  task_groups:
    - group_name: g
  tasks:
    - task_id: a
      operator: airflow.providers.standard.operators.bash.BashOperator
      bash_command: "echo a {{ ds }}"
    - task_id: b
      operator: airflow.providers.common.sql.operators.sql.SQLExecuteQueryOperator
      conn_id: warehouse
      sql: "select 1"
      task_group_name: g
      dependencies: [a]
