"""The neighbour of the marked project. It has a file of its own, since it may read that."""

from runtime.sdk import DAG, Asset, task
from tests.runtime.web.marked import GIVEN, TAKEN


def shop():
    with DAG("shop", project="shop", schedule="@daily", is_paused_upon_creation=True) as dag:
        task(_nothing, task_id="sell", outlets=[Asset(TAKEN)])()
    with DAG("shop_fed", project="shop", schedule=[Asset(GIVEN)]) as fed:
        task(_nothing, task_id="sell")()
    with DAG("shop_child", project="shop") as child:
        task(_nothing, task_id="sell")()
    return [dag, fed, child]


async def _nothing():
    pass
