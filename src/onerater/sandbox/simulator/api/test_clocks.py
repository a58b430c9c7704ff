"""Test clocks. A customer on one, and all that it owns, follows that clock alone."""

from ..errors import Refusal
from ..records import Json, Plain
from ..routing import Call, listable, retrievable, route
from ..shapes import deleted_shape
from ..timeline import DAY, MICROSECONDS_PER_SECOND, Timeline, boundary
from ..world import World
from .customers import remove_customer

PATH = "/v1/test_helpers/test_clocks"
KIND = "test_helpers.test_clock"

retrievable(PATH, KIND)
listable(PATH, KIND)


@route(f"POST {PATH}", "frozen_time! name")
def create_clock(call: Call) -> Plain:
    world = call.world
    fields = {"name": None, "status": "ready", "status_details": {}, **call.params}
    clock = world.add_plain(
        KIND, "clock", fields | {"deletes_after": world.timeline.now + 30 * DAY}
    )
    world.test_clocks[clock.id] = Timeline(clock["frozen_time"] * MICROSECONDS_PER_SECOND, clock.id)
    return clock


@route(f"POST {PATH}/{{id}}/advance", "frozen_time!")
def advance_clock(call: Call) -> Plain:
    clock, target = call.world.plain(KIND, call.id), call.params["frozen_time"]
    if clock["status"] != "ready":
        raise Refusal("The test clock is still advancing.")
    intervals = [
        subscription.interval
        for subscription in call.world.filed("subscription", clock.id)
        if not subscription.ended
    ]
    now = clock["frozen_time"]
    furthest = min(boundary(now, interval, 2) for interval in intervals or [("year", 1)])
    if not now < target <= furthest:
        message = "A test clock only moves forward, by at most two billing intervals at a time."
        raise Refusal(message, param="frozen_time")
    clock.update(status="advancing", status_details={"advancing": {"target_frozen_time": target}})
    call.world.emit(f"{KIND}.advancing", clock)
    return clock


def finish_advancing(world: World, clock: Plain) -> None:
    clock.update(status="ready", status_details={}, frozen_time=world.test_clocks[clock.id].now)
    world.emit(f"{KIND}.ready", clock)


@route(f"DELETE {PATH}/{{id}}")
def delete_clock(call: Call) -> Json:
    world = call.world
    clock = world.plain(KIND, call.id)
    for customer in world.filed("customer", clock.id):
        if not customer.deleted:
            remove_customer(world, customer)
        for kind in ("subscription", "invoice", "invoiceitem"):
            for record in world.filed(kind, customer.id):
                record.deleted = True
    clock.deleted = True
    return deleted_shape(clock)
