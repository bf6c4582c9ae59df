"""A caller's writes, as the writer's queue sees them."""

from registry.fleet.rate_limits import TokenBuckets
from registry.fleet.write_queue import Flow
from registry.identity.callers import Agent
from registry.schema.errors import TooManyRequests
from registry.web.context import RequestContext


class CallerFlow(Flow):
    def __init__(self, actor: str, urgent: bool, context: RequestContext) -> None:
        self.name, self.urgent, self._context = actor, urgent, context

    def admit(self) -> None:
        # A revocation overtakes the writes that its credential has waiting, and must stop them.
        self._context.core.authenticator.require_unrevoked(self._context.bearer)
        for what, buckets in () if self.urgent else self._budgets().items():
            if (seconds := buckets.wait_seconds(self.name)) > 0:
                raise TooManyRequests(
                    f"this caller has added too much to the {what}: the limit is {buckets.per_second:.0f} bytes a "
                    f"second; try again in {seconds + 1:.0f} s"
                )

    def charge(self, log_bytes: int, audit_bytes: int) -> None:
        for buckets, size in zip(self._budgets().values(), (log_bytes, audit_bytes), strict=False):
            if size:
                buckets.charge(self.name, size)

    def _budgets(self) -> dict[str, TokenBuckets]:
        budgets, is_agent = self._context.registry.request_budgets, isinstance(self._context.caller, Agent)
        if not is_agent and self._context.user.is_owner:
            return {}
        return {"change log": budgets.agent_log if is_agent else budgets.team_log, "audit trail": budgets.audit}
