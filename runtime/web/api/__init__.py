"""Every route."""

from runtime.web.health import health
from runtime.web.routing import ANYONE, Route

ROUTES = [Route("GET", "/health", ANYONE, health, prefix="")]
