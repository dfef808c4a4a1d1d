from airflow.models import BaseOperator, Variable
from airflow.plugins_manager import AirflowPlugin


def fetch_rows():
    raise ConnectionError("This would call the warehouse.")


class Greet(BaseOperator):
    template_fields = ("name",)

    def __init__(self, name, **kwargs):
        super().__init__(**kwargs)
        self.name = name

    def execute(self, context):
        self.log.info("Greeting %s", self.name)
        return f"{Variable.get('greeting', default_var='Hello')} {self.name}"


def shout(text):
    return text.upper()


class Tools(AirflowPlugin):
    name = "tools"
    macros = (shout,)
