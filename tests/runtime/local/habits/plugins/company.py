from airflow.plugins_manager import AirflowPlugin


def fiscal(ds):
    return "FY" + ds[:4]


class Company(AirflowPlugin):
    name = "company"
    macros = [fiscal]
