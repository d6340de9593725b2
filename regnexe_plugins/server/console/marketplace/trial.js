// The Try form calls one capability for real, in a new session and through its gates, and shows that run.

import { post, sessionPath } from "../api.js";
import { LiveSession } from "../chat/session.js";
import { chatLink } from "../chat/sidebar.js";
import { SchemaForm } from "../forms/schema-form.js";
import { stored } from "../storage.js";
import { actionForm, errorLine } from "../ui/actions.js";
import { guarded } from "../ui/click-guard.js";
import { el, fill } from "../ui/dom.js";
import { uploadsOf } from "../uploads.js";

/** Returns the form, and the place where its latest run is shown. */
export function trial({ capability_id: id, parameters, read_only: isReadOnly }, { user, signal }) {
  const takesArguments = Object.keys(parameters.properties ?? {}).length > 0 || parameters.additionalProperties;
  const fields = takesArguments ? new SchemaForm("Arguments", parameters, stored("try", id, "draft")) : null;
  const lastSession = stored("try", id, "session");
  const error = errorLine();
  const outcome = el("div.stack");
  let shown = null;

  async function run() {
    const { value = {}, files = [] } = fields?.read() ?? {};
    const body = { capability_id: id, arguments: value, files: await uploadsOf(files) };
    const { session_id: sessionId } = await post("sessions");
    await post(`${sessionPath(sessionId)}/runs`, body);
    lastSession.set(sessionId);
    const session = show(sessionId);
    session.addEventListener("status", () => fields?.showServerFaults(session.transcript.error ?? ""));
  }

  // Resume is not offered here. It would use the arguments of the failed run, and not those now in the form.
  function show(sessionId) {
    shown?.abort();
    shown = new AbortController();
    const session = new LiveSession(sessionId, user, AbortSignal.any([signal, shown.signal]), { offersResume: false });
    session.addEventListener("gone", () => {
      lastSession.set(null);
      fill(outcome);
    });
    const link = el("a.open-session", { href: chatLink(sessionId) }, "Open its conversation");
    fill(outcome, session.node, el("div.row.apart", link, session.cancelButton));
    return session;
  }

  if (lastSession.get(null)) show(lastSession.get());
  const submit = guarded(el("button.primary", "Run"));
  const caution = !isReadOnly && el("span.meta", "This is a real call, with real effects.");
  return [fill(actionForm(submit, error, run), fields?.node, el("div.row", submit, caution), error), outcome];
}
