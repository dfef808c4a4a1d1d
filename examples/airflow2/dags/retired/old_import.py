"""`.airflowignore` hides this file, which would not load: there are no SubDAGs."""

from airflow.operators.subdag import SubDagOperator

__all__ = ["SubDagOperator"]
