select '{{ ds }}', '{{ macros.tools.shout(params.table) }}'
