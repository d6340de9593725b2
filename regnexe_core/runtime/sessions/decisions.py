"""People's decisions: who may make them, how they enter the journal, and the lists of those to come and those made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from regnexe_core.errors import AccessError, PluginError, SessionError
from regnexe_core.journal import listings
from regnexe_core.journal.index import AuditEntry, WaitingApproval
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.records import Decided, Record, Roles
from regnexe_core.journal.state import Call, Run
from regnexe_core.marketplace.registry import UnknownCapabilityError
from regnexe_core.plugins.descriptors import CapabilityType, code_of, plugin_of
from regnexe_core.plugins.files import File
from regnexe_core.runtime.approvals import Approval, Decision, checked_answer
from regnexe_core.runtime.capabilities.access import resolve_call
from regnexe_core.runtime.context import AgentServices, RunContext
from regnexe_core.runtime.events import Emitter
from regnexe_core.runtime.middleware import GoalStep
from regnexe_core.runtime.sessions.goals import screened
from regnexe_core.runtime.sessions.operations import pending
from regnexe_core.runtime.steps.child_runs import task_of
from regnexe_core.runtime.user_marketplace import UserMarketplace

_PAST_TENSE = {"approve": "approved", "reject": "rejected", "edit": "approved with changes", "respond": "answered"}


def _approvers(marketplace: UserMarketplace, capability_id: str, reason: str, recorded: Roles | None) -> Roles | None:
    """Return the roles that decide an approval: today's rule if there is one, or else the rule it was asked under."""
    if reason == "question":
        return None
    current = marketplace._approvers_of(capability_id)
    return recorded if current is None else current


def _is_second_person(approvers: Roles, person: str | None, roles: frozenset[str], requester: str) -> bool:
    return person != requester and not roles.isdisjoint(approvers)


# Recording


async def record_decisions(
    services: AgentServices, journal: Journal, decisions: Sequence[Decision]
) -> tuple[Run, bool]:
    """Record all of the decisions or none, and each only once.

    Returns the root run that they belong to, and whether any of them was new.
    """
    state, records = journal.state, [await _checked(services, journal, each) for each in decisions]
    root = state.roots[-1]
    context = await RunContext(services, journal, Emitter(()), root, services.settings).for_step(None)

    def new_records() -> list[Record]:
        new: dict[str, Decided] = {}
        for record in records:
            call = state.approvals[record.approval]
            if earlier := state.decisions.get(record.approval) or new.get(record.approval):
                _check_is_the_same(record, earlier)
            elif record.approval in call.run.goal.waiting:  # Otherwise its run was cancelled, as the result will say.
                if record.verdict in ("approve", "edit"):
                    _check_can_run(context, call, record)
                new[record.approval] = record
        return list(new.values())

    is_new = await journal.write(new_records)
    roots = {state.approvals[each.approval].run.goal.record.run for each in records}
    return state.runs[max(roots, key=int)], is_new


async def _checked(services: AgentServices, journal: Journal, decision: Decision) -> Decided:
    """Return the record of a decision, or raise if this person may not make it."""
    if not isinstance(decision, Decision):
        raise SessionError(f"resume() takes decisions, such as approval.approve(), and not {type(decision).__name__}.")
    record, key = decision._record, journal.key
    if record.approval not in journal.state.requests:
        await journal.load_earlier_goals()
    if (request := journal.state.requests.get(record.approval)) is None:
        raise SessionError(f"This session has no approval {record.approval}. List those that wait with pending().")
    if request.reason == "question":
        if record.verdict in ("approve", "edit"):
            raise SessionError("This is a question. Answer it with 'respond', or decline it with 'reject'.")
        text = record.text and (await screened(services, GoalStep(record.text, key))).text
        return replace(
            record, text=checked_answer(text, request.answer_schema) if record.verdict == "respond" else text
        )

    call = journal.state.approvals[record.approval]
    marketplace = services.marketplace_under(call.run.goal.record)
    approvers = _approvers(marketplace, call.capability_id, request.reason, request.approvers)
    if approvers is not None:
        roles = await services.roles_of(record.by) if record.by else frozenset()
        if not _is_second_person(approvers, record.by, roles, key.user_id):
            who = f"{record.by!r} may not." if record.by else "Say who decides, with by= in code or --by in a command."
            needed = " or ".join(map(repr, approvers)) or "that all of its rules name"
            raise AccessError(
                f"Only someone other than {key.user_id!r}, with the role {needed}, may decide this call of "
                f"{call.capability_id!r}. {who}"
            )
    return replace(record, approvers=approvers)


def _check_is_the_same(record: Decided, earlier: Decided) -> None:
    if (record.verdict, record.text, record.arguments) != (earlier.verdict, earlier.text, earlier.arguments):
        person = f" by {earlier.by}" if earlier.by else ""
        raise SessionError(
            f"Approval {record.approval} was decided otherwise: it was already {_PAST_TENSE[earlier.verdict]}{person}, "
            "so none of these decisions was recorded."
        )


def _check_can_run(context: RunContext, call: Call, record: Decided) -> None:
    """A decision cannot be taken back, so one that could only fail is refused, and the approval goes on waiting."""
    capability = resolve_call(context, call)
    if capability is None:
        agent = call.run.child.capability_id if call.run.child else None
        is_private = agent and call.capability_id.startswith(f"{agent}.")
        try:
            context.services.marketplace.resolve(agent if agent and is_private else call.capability_id)
        except UnknownCapabilityError:
            raise PluginError(
                f"This agent does not have {call.capability_id!r}. Load the plugins that the run began with, or cancel."
            ) from None
        except PluginError:  # It was disabled on purpose, and the model will be told so.
            return
    elif record.arguments is not None and capability.type is CapabilityType.MCP_TOOL:
        parameters = code_of(plugin_of(capability)).tools[capability.capability_id].parameters
        # Only the names of the files matter here, so their bytes are not loaded.
        files = {name: File(b"", each.media_type, name) for name, each in call.run.conversation.files.items()}
        parameters.validate(parameters.clean(record.arguments), files)
    elif record.arguments is not None:
        task_of(record.arguments)


# Listing


async def may_decide(services: AgentServices, approval: Approval, user_id: str) -> bool:
    """Return whether a user may decide an approval: an approver if a rule applies, else the session's own user."""
    approvers = _approvers(services.marketplace_under(), approval.capability_id, approval.reason, approval.approvers)
    if approvers is None:
        return user_id == approval.user_id
    return _is_second_person(approvers, user_id, await services.roles_of(user_id), approval.user_id)


async def approvals_for(
    services: AgentServices, app_id: str | None, user_id: str | None, include_own: bool
) -> list[Approval]:
    """Return what this user may decide, oldest first. `include_own` adds what waits for others in their sessions."""
    for key in await listings.sessions_in_doubt(services.store, app_id):
        with suppress(SessionError):  # One damaged session must not hide the approvals of the others.
            await pending(services, Journal.recent(services.store, key))
    marketplace, roles = (
        services.marketplace_under(),
        frozenset() if user_id is None else await services.roles_of(user_id),
    )

    def has_role(capability_id: str, recorded: Roles | None) -> bool:
        return not roles.isdisjoint(_approvers(marketplace, capability_id, "", recorded) or ())

    found = []
    for each in await listings.waiting_approvals(
        services.store, app_id, user_id=user_id, where=has_role if roles else None
    ):
        approvers, is_own = (
            _approvers(marketplace, each.capability_id, each.reason, each.approvers),
            each.key.user_id == user_id,
        )
        decides = is_own if approvers is None else _is_second_person(approvers, user_id, roles, each.key.user_id)
        if user_id is None or decides or (is_own and include_own):
            found.append(_approval_from(each, approvers))
    return found


def _approval_from(entry: WaitingApproval, approvers: Roles | None) -> Approval:
    fields = {name: value for name, value in vars(entry).items() if name != "key"}
    return replace(Approval(**fields, **entry.key._asdict()), approvers=approvers)


async def audit_for(
    services: AgentServices, app_id: str | None, reader: str, since: float | None, limit: int | None
) -> list[AuditEntry]:
    """Return the decisions on a user's sessions, and on what that user is an approver of."""
    marketplace, roles = services.marketplace_under(), await services.roles_of(reader)

    def has_role(capability_id: str, recorded: Roles | None) -> bool:
        # What was decided under no rule, such as the answer to a question, is the business of its own user alone.
        return recorded is not None and not roles.isdisjoint(_approvers(marketplace, capability_id, "", recorded) or ())

    where = has_role if roles else None
    return await listings.decisions(services.store, app_id, user_id=reader, where=where, since=since, limit=limit)
