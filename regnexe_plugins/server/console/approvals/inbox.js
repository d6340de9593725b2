// The Approvals view lists what waits in the user's own sessions, and what they may decide for others.

import { get, poll } from "../api.js";
import { chatLink } from "../chat/sidebar.js";
import { errorLine, showError } from "../ui/actions.js";
import { el, emptyState, fill } from "../ui/dom.js";
import { page } from "../ui/page.js";
import { boundedText } from "../ui/values.js";
import { ApprovalCard } from "./card.js";

const REFRESH_MS = 3000;
const PURPOSE = "Calls and questions that wait for a person, oldest first.";

/** Gives `show` the waiting approvals every few seconds, until `signal` aborts. */
export function watchApprovals(signal, show, onError = () => {}) {
  poll(() => get("approvals").then((approvals) => signal.aborted || show(approvals), onError), REFRESH_MS, signal);
}

export function inboxView({ signal, user }) {
  const list = el("div.stack.cards");
  const error = errorLine();
  const empty = emptyState("approvals", "Nothing waits for you", "Calls that need a decision appear here.");
  empty.hidden = true;
  const cards = new Map();

  // Cards are only ever added at the end, so none moves while the user is about to click on it.
  function show(approvals) {
    const waiting = new Set(approvals.map((approval) => approval.id));
    for (const [id, card] of cards) {
      // If this request fails, the next refresh makes it again.
      if (!waiting.has(id) && !card.isSettled) card.settleFromHistory().catch(() => {});
    }
    for (const approval of approvals.filter(({ id }) => !cards.has(id))) {
      cards.set(approval.id, new ApprovalCard(approval, user, origin(approval, user)));
      list.append(cards.get(approval.id).node);
    }
    empty.hidden = cards.size > 0;
    fill(error);
  }

  watchApprovals(signal, show, (failure) => showError(error, failure));
  return page("Approvals", PURPOSE, signal, list, empty, error);
}

/** Says whose goal led to the call. Only its owner can open a session. */
function origin({ user_id: owner, session_id: sessionId, goal }, user) {
  const asked = boundedText(` asked: ${goal}`);
  asked.classList.add("goal-line");
  asked.prepend(el("strong", owner === user ? "You" : owner));
  return [asked, owner === user && el("a.open-session", { href: chatLink(sessionId) }, "Open its conversation")];
}
