"""Finds sessions in the store, with no model and no plugin."""

import shlex
from collections.abc import Iterator

from regnexe_core import RegnexeAgent, Session, SessionError
from regnexe_core.agent.assemble import assemble
from regnexe_core.agent.build_options import BuildOptions
from regnexe_core.agent.settings import Settings, load_settings
from regnexe_core.cli import output
from regnexe_core.cli.options import SessionOptions
from regnexe_core.errors import did_you_mean


def bare_agent(options: SessionOptions) -> RegnexeAgent:
    """Made without the builder, which would refuse settings that name plugins while none is loaded."""
    output.reserve_stdout()
    settings = load_settings()
    return assemble(BuildOptions(store=options.store_url()), Settings(allow=settings.allow, deny=settings.deny))


def matching(agent: RegnexeAgent, options: SessionOptions) -> Iterator[tuple[Session, float]]:
    """Each session, latest first, with the time of its last change. Only options that are given narrow them down."""
    for info in agent.sessions(options.app, options.user):
        if options.session in (None, info.session_id):
            yield agent.create_session(info.app_id, info.user_id, info.session_id), info.updated_at


def existing(agent: RegnexeAgent, options: SessionOptions, id: str) -> Session:
    app, user = options.owner
    own = [info.session_id for info in agent.sessions(app, user)]
    if id in own:
        return agent.create_session(app, user, id)
    others = [
        shlex.join(["--app", info.app_id, "--user", info.user_id])
        for info in agent.sessions(options.app, options.user)
        if info.session_id == id
    ]
    advice = (
        f" Add {', or '.join(others[:5])}." if others else did_you_mean(id, own) or " `regnexe sessions` lists them."
    )
    raise SessionError(f"User {user!r} of app {app!r} has no session {id!r} in this store.{advice}")


def identity(session: Session) -> dict[str, str]:
    return {"app_id": session.app_id, "user_id": session.user_id, "session_id": session.session_id}


def label(session: Session) -> str:
    return f"session {session.session_id!r} of user {session.user_id!r} in app {session.app_id!r}"


def warn_unreadable(session: Session, error: SessionError) -> None:
    output.note(f"warning: cannot read {label(session)}: {error}")
