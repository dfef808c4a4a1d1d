"""What a DAG is made of: the DAG, its operators and groups, their outputs and their context."""
