// Follows one session through broken connections and restarts of the server, and offers Cancel and Resume.

import { announce, events, get, poll, post, sessionPath, UNREACHABLE } from "../api.js";
import { actionButton, errorLine, showError } from "../ui/actions.js";
import { guarded } from "../ui/click-guard.js";
import { el, fill } from "../ui/dom.js";
import { isUnfinished } from "./status.js";
import { Transcript } from "./transcript.js";

const RECONNECT_MS = 1000;
/** After one of these events, the lists of sessions and of approvals are out of date. */
const CHANGES_LISTS = new Set(["run_started", "run_resumed", "run_finished", "approval_requested", "approval_decided"]);

/**
 * A session on the page. It sends the event "change" when anything about it has changed, "status" when its status or
 * what it waits for has, and "gone" if it no longer exists.
 */
export class LiveSession extends EventTarget {
  title = "";
  isGone = false;
  #position = null;
  #status = "";
  #readError = errorLine();
  #actionError = errorLine();

  /** Follows the session until `signal` aborts. The caller places `node` and `cancelButton`. */
  constructor(id, user, signal, { offersResume = true } = {}) {
    super();
    this.id = id;
    this.transcript = new Transcript(id, user);
    this.cancelButton = this.#button("Cancel run", "cancel");
    this.resumeButton = this.#button("Resume", "resume", "primary");
    const advice = el("span.muted", "It carries on from the last step, and repeats no call that has finished.");
    this.resumeRow = el("div.row", { hidden: true }, this.resumeButton, advice);
    this.cancelButton.hidden = true;
    const parts = [this.transcript.node, offersResume && this.resumeRow, this.#actionError, this.#readError];
    this.node = el("div.session.stack", { tabIndex: -1 }, parts);

    const gone = new AbortController();
    this.addEventListener("gone", () => gone.abort());
    const following = AbortSignal.any([signal, gone.signal]);
    poll(() => this.#follow(following), RECONNECT_MS, following);
  }

  setTitle(title) {
    this.title = title;
    this.dispatchEvent(new Event("change"));
  }

  #button(text, route, style) {
    const work = () => post(`${sessionPath(this.id)}/${route}`).then(() => announce("changed"));
    return guarded(actionButton(text, this.#actionError, work, style));
  }

  /** Reads events until the server ends the stream, which it does when no run is under way. */
  async #follow(signal) {
    try {
      if (this.#position === null) await this.#open();
      this.transcript.expectDraftsAgain();
      for await (const event of events(this.id, this.#position, signal)) {
        this.#add(event);
        this.#update();
        if (CHANGES_LISTS.has(event.type)) announce("changed");
      }
      fill(this.#readError);
    } catch (error) {
      // The top bar reports a broken connection, and the next turn takes the stream up where it broke.
      if (signal.aborted || error.message === UNREACHABLE) return;
      if (!error.status) reportError(error);
      if (error.status === 404 || error.status === 422) this.#vanish();
      else showError(this.#readError, error);
    }
  }

  /** Reads all that has happened so far in one request, so that the page shows none of the states in between. */
  async #open() {
    const { title, events: past } = await get(sessionPath(this.id));
    this.#position = 0;
    this.title = title;
    this.transcript.replay(() => past.forEach((event) => this.#add(event)));
    this.#update();
  }

  #add(event) {
    this.#position = event.position ?? this.#position;
    this.transcript.add(event);
  }

  #vanish() {
    this.isGone = true;
    this.#update();
    this.dispatchEvent(new Event("gone"));
    announce("changed");
  }

  #update() {
    const { status, waitsForAnswer, canResume } = this.transcript;
    this.dispatchEvent(new Event("change"));
    const state = [status, waitsForAnswer, this.isGone].join();
    if (state === this.#status) return;
    this.#status = state;
    const focused = document.activeElement;
    this.cancelButton.hidden = this.isGone || !isUnfinished(status);
    this.resumeRow.hidden = this.resumeButton.hidden = !canResume;
    const lostFocus = focused.hidden && [this.cancelButton, this.resumeButton].includes(focused);
    if (lostFocus) this.node.focus({ preventScroll: true });
    fill(this.#actionError);
    fill(this.#readError);
    this.dispatchEvent(new Event("status"));
  }
}
