"""default_args in subclasses, mapped operators, task functions and explicit None."""

from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, BaseOperator, TaskGroup, task, task_group


class Base(BaseOperator):
    template_fields = ("region",)

    def __init__(self, *, region, size=1, **kwargs):
        super().__init__(**kwargs)
        self.region, self.size = region, size

    def execute(self, context):
        return [self.region, self.size, self.retries, self.owner, context["params"].get("p")]


class Child(Base):
    def __init__(self, *, size=5, **kwargs):
        super().__init__(size=size * 2, **kwargs)


class Fixed(Base):
    def __init__(self, **kwargs):
        super().__init__(region="fixed", **kwargs)


@task
def function(region="own", size=0, task=None):
    return [region, size, task.retries, task.owner]


@task_group(default_args={"size": 7, "owner": "lane"})
def lane(x):
    Base(task_id="base", region=x)


defaults = {
    "region": "r-{{ ds }}",
    "size": 3,
    "retries": 2,
    "retry_delay": timedelta(seconds=1),
    "env": {"WHO": "default"},
    "params": {"p": "from default_args"},
}
with DAG("default_args_reach", default_args=defaults):
    Base(task_id="base")
    Base(task_id="none", size=None, retries=0)
    Base(task_id="own_defaults", default_args={"size": 4, "params": {"p": "own"}})
    Child(task_id="child")
    Fixed(task_id="fixed")
    Base.partial(task_id="mapped").expand(size=[8])
    Child.partial(task_id="mapped_child", retries=1).expand(region=["m"])
    function()
    function.override(task_id="mapped_function").expand(size=[9])
    BashOperator(task_id="bash", bash_command="echo $WHO")
    with TaskGroup("group", default_args={"region": "g", "params": {"p": "group"}}):
        Base.partial(task_id="mapped").expand(size=[8])
    lane.expand(x=["l"])
