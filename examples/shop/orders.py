"""The life of one order: reserve, wait for the payment, review if large, ship."""

import logging
from datetime import timedelta

from runtime.sdk import ApprovalOperator, Param, SignalSensor, dag, task

REVIEW_ABOVE_CENTS = 50_000

log = logging.getLogger(__name__)  # What a task logs goes to its own log.


@task(retries=3, retry_delay=5)
async def reserve(params, ti) -> str:
    # A body may run twice after a crash. A real warehouse would be given this key to spot repeats.
    log.info("Reserving %s under the key %s", params["item"], ti.idempotency_key)
    return f"reservation-{ti.run_id}"


@task.branch
async def check(payment, params) -> str:
    if payment["cents"] < params["cents"]:
        raise ValueError(f"{payment['cents']} cents were paid, and {params['cents']} are due.")
    return "review" if params["cents"] > REVIEW_ABOVE_CENTS else "ship"


@task(retries=3, retry_delay=5, trigger_rule="none_failed")
async def ship(reservation: str) -> str:
    log.info("Shipping %s", reservation)
    return reservation.replace("reservation", "parcel", 1)


@dag(params={"item": Param(type="string", minLength=1), "cents": Param(type="integer", minimum=1)})
def order():
    reservation = reserve()
    paid = SignalSensor(task_id="paid", name="paid", timeout=timedelta(days=1))
    review = ApprovalOperator(
        task_id="review",
        subject="Ship {{ params.item }} for {{ params.cents }} cents?",
        fail_on_reject=True,
    )
    parcel = ship(reservation)

    reservation >> paid
    check(paid.output) >> [review, parcel]
    review >> parcel
    return parcel
