SELECT count(*), sum(amount) FROM sales WHERE day >= '{{ ds }}' AND day < '{{ tomorrow_ds }}'
