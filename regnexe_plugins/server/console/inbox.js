// The Approvals view, and the count beside its link.

import { get, repeat, server } from "./api.js";
import { approvalCard } from "./approval.js";
import { chatLink } from "./chat.js";
import { el } from "./dom.js";

const REFRESH_MS = 3000;

export function watchApprovals(signal, show) {
  // After a failure the last list stays, and the next turn tries again.
  const load = () => get("approvals").then(show, () => {});
  server.addEventListener("changed", repeat(load, REFRESH_MS, signal), { signal });
}

export function inboxView(signal) {
  const heading = el("h1", { tabIndex: -1 }, "Approvals");
  const list = el("div.stack");
  const empty = el("div.empty", { hidden: true }, el("h2", "Nothing waits for you"), el("p", "Gated calls go here."));
  const cards = new Map();

  // Cards stay in place while they wait, so that a refresh never wipes a half-typed decision.
  watchApprovals(signal, (approvals) => {
    const waiting = new Map(approvals.map((each) => [`${each.session_id} ${each.id}`, each]));
    for (const [key, card] of cards) {
      if (waiting.has(key)) continue;
      if (card.contains(document.activeElement)) heading.focus();
      card.remove();
      cards.delete(key);
    }
    for (const [key, approval] of waiting) {
      if (cards.has(key)) continue;
      const link = el("p", el("a", { href: chatLink(approval.session_id) }, "Open its session"));
      cards.set(key, list.appendChild(approvalCard(approval.session_id, approval, link)));
    }
    empty.hidden = cards.size > 0;
  });
  return el("div.page", heading, list, empty);
}
