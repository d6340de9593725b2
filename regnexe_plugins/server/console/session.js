// A session on the page, kept current through broken connections and restarts, with Cancel and Resume.

import { announce, events, post, repeat, server, sessionPath } from "./api.js";
import { attempt, button, el, errorLine } from "./dom.js";
import { Transcript } from "./transcript.js";

const RECONNECT_MS = 1000;
const NOTABLE = new Set(["run_started", "run_finished", "approval_requested", "approval_decided"]);

/** Follows the session until `signal` aborts. */
export function sessionView(id, signal) {
  const transcript = new Transcript(id);
  const error = errorLine();
  const act = (verb) => attempt(error, () => post(`${sessionPath(id)}/${verb}`).then(() => announce("changed")));
  const cancel = Object.assign(button("Cancel run", act("cancel")), { hidden: true });
  const resume = Object.assign(button("Resume", act("resume"), "primary"), { hidden: true });
  let position = 0;

  function show(event) {
    transcript.add(event);
    position = event.position ?? position;
    cancel.hidden = !["running", "interrupted"].includes(transcript.status);
    resume.hidden = !["error", "limit"].includes(transcript.status);
    if (NOTABLE.has(event.type)) announce("changed");
  }

  async function read() {
    try {
      for await (const event of events(id, position, signal)) show(event);
    } catch (fault) {
      // A broken stream has no status. The next turn takes it up at `position`.
      if (fault.status < 500) error.textContent = fault.message;
    }
  }

  server.addEventListener("changed", repeat(read, RECONNECT_MS, signal), { signal });
  return el("div.session", transcript.node, el("div.row", resume, cancel), error);
}
