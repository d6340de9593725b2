"""Writes people's decisions to the journal: all of them or none, and each once."""

from collections.abc import Sequence
from dataclasses import replace

from regnexe_core.errors import PluginError, SessionError
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.records import Decided, Record
from regnexe_core.journal.state import Call, Run, SessionState
from regnexe_core.marketplace.registry import UnknownCapabilityError
from regnexe_core.plugins.descriptors import CapabilityType, code_of, plugin_of
from regnexe_core.runtime.approvals import Decision
from regnexe_core.runtime.capabilities.access import called
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.steps.child_runs import task_of


async def record_decisions(host: Host, journal: Journal, decisions: Sequence[Decision]) -> tuple[Run, bool]:
    """Returns the root run that they belong to, and whether any of them was new."""
    for each in decisions:
        if not isinstance(each, Decision):
            raise SessionError(f"resume() takes decisions, such as approval.approve(), and not {type(each).__name__}.")
    state = journal.state

    def new_records() -> list[Record]:
        new: dict[str, Decided] = {}
        for record in (each._record for each in decisions):
            if earlier := state.decisions.get(record.approval) or new.get(record.approval):
                if replace(earlier, at=record.at) != record:
                    raise SessionError(
                        f"Approval {record.approval} was decided otherwise already ({earlier.verdict}), so "
                        "none of these decisions was recorded."
                    )
            elif _is_open(host, state, record):
                new[record.approval] = record
        return list(new.values())

    is_new = await journal.write(new_records)
    roots = {state.approvals[each._record.approval].run.goal.record.run for each in decisions}
    return state.runs[max(roots, key=int)], is_new


def _is_open(host: Host, state: SessionState, record: Decided) -> bool:
    call = state.approvals.get(record.approval)
    if call is None:
        raise SessionError(f"This session has no approval {record.approval}. List those that wait with pending().")
    if record.approval not in call.run.goal.waiting:  # Its run was cancelled, which the result will say.
        return False
    if record.verdict in ("approve", "edit"):
        _check_can_run(host, call, record)
    return True


def _check_can_run(host: Host, call: Call, record: Decided) -> None:
    """A decision cannot be taken back, so one that could only fail is refused, and the approval goes on waiting."""
    capability = called(host.marketplace, call)
    if capability is None:
        agent = call.run.child.capability_id if call.run.child else None
        try:
            host.marketplace.resolve(
                agent if agent and call.capability_id.startswith(f"{agent}.") else call.capability_id
            )
        except UnknownCapabilityError:
            raise PluginError(
                f"This agent does not have {call.capability_id!r}. Load the plugins that the run began with, or cancel."
            ) from None
        except PluginError:  # Disabled on purpose: the model is told so.
            return
    elif record.arguments is not None and capability.type is CapabilityType.MCP_TOOL:
        parameters = code_of(plugin_of(capability)).tools[call.capability_id].parameters
        parameters.validate(parameters.clean(record.arguments))
    elif record.arguments is not None:
        task_of(record.arguments)
