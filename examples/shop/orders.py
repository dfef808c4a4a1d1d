"""The life of one order: reserve, wait for the payment, review if large, ship."""

from asyncpg import Pool
from pydantic import BaseModel, Field

from runtime.sdk import ApprovalOperator, dag, durable, task


class Order(BaseModel):
    customer: str = Field(min_length=1)
    item: str = Field(min_length=1)
    cents: int = Field(gt=0)


@task(retries=3, retry_delay=5)
async def mark(state: str, run_id: str, db: Pool) -> None:
    """A real shop calls its warehouse here. After a crash, a task may run twice."""
    await db.execute("UPDATE orders SET state = $1 WHERE id = $2", state, run_id)


@task.branch
async def paid(order: Order) -> str:
    if (cents := await durable.receive("paid", timeout=86400)) < order.cents:
        raise ValueError(f"{cents} cents were paid, and {order.cents} are due.")
    return "review" if order.cents > 50_000 else "ship"


@dag
def checkout(order: Order):
    subject = "Ship {{ params.order.item }} for {{ params.order.cents }} cents?"
    review = ApprovalOperator(task_id="review", subject=subject, fail_on_reject=True)
    ship = mark.override(task_id="ship", trigger_rule="none_failed")("shipped")
    mark.override(task_id="reserve")("reserved") >> paid(order) >> [review, ship]
    review >> ship >> mark.override(task_id="refuse", trigger_rule="one_failed")("refused")
