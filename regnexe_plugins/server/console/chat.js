// The Chat view: the list of sessions, one conversation, and the box for the next goal.

import { announce, get, post, remove, repeat, server, sessionPath } from "./api.js";
import { attempt, badge, button, el, errorLine, fill } from "./dom.js";
import { sessionView } from "./session.js";

const PAGE = 50;
const REFRESH_MS = 10_000;

export const chatLink = (id) => `#chat/${encodeURIComponent(id)}`;

export function chatView(signal, id) {
  const scroller = el("div.scroller");
  let atEnd = true;
  scroller.onscroll = () => (atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60);
  const content = id ? sessionView(id, signal) : welcome();
  const growth = new ResizeObserver(() => atEnd && scroller.scrollTo(0, scroller.scrollHeight));
  growth.observe(content);
  signal.addEventListener("abort", () => growth.disconnect());
  const conversation = el("section.conversation", el("h1.unseen", "Chat"), fill(scroller, content), composer(id));
  return el("div.chat", sessionList(signal, id), conversation);
}

const welcome = () =>
  el("div.empty", el("h2", "What should the agent do?"), el("p", "Give it a goal, and follow each call as it runs."));

function composer(id) {
  const error = errorLine();
  const goal = el("textarea", { rows: 2, ariaLabel: "Goal", placeholder: "Give the agent a goal", autofocus: true });
  let target = id;
  const onsubmit = attempt(error, async () => {
    if (!goal.value.trim()) return;
    target ??= (await post("sessions")).session_id;
    await post(`${sessionPath(target)}/runs`, { goal: goal.value });
    goal.value = "";
    location.hash = chatLink(target);
    announce("changed");
  });
  goal.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  };
  return el("form.composer", { onsubmit }, error, el("div.box", goal, el("button.primary", "Send")));
}

function sessionList(signal, current) {
  const error = errorLine();
  const list = el("ul");
  let limit = PAGE;
  let shown;

  async function load() {
    const sessions = await get(`sessions?limit=${limit}`).catch(() => null);
    // Drawing an unchanged list again would take the keyboard's focus away.
    if (!sessions || JSON.stringify(sessions) === shown) return;
    shown = JSON.stringify(sessions);
    fill(list, sessions.map((session) => sessionItem(session, current, error)));
    older.hidden = sessions.length < limit;
  }

  const older = Object.assign(button("Show older", () => load((limit += PAGE)), "quiet"), { hidden: true });
  server.addEventListener("changed", repeat(load, REFRESH_MS, signal), { signal });
  const open = matchMedia("(min-width: 761px)").matches;
  const sessions = el("details", { open }, el("summary", "Sessions"), error, list, older);
  return el("aside.sessions", el("a.button", { href: "#chat" }, "New session"), sessions);
}

function sessionItem({ session_id: id, title, status, updated_at: updated }, current, error) {
  const name = title || "Untitled";
  const when = new Date(updated * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const state = status !== "completed" && badge(status === "interrupted" ? "waiting" : status, status);
  const link = el("a", { href: chatLink(id) }, el("span.title", name), el("span.row", el("span.meta", when), state));
  if (id === current) link.ariaCurrent = "true";
  const onclick = attempt(error, async () => {
    if (!confirm(`Delete "${name.slice(0, 80)}" for good?`)) return;
    await remove(sessionPath(id));
    if (id === current) location.hash = "#chat";
    else announce("changed");
  });
  return el("li", link, el("button.quiet", { onclick, ariaLabel: `Delete ${name}`, title: "Delete" }, "×"));
}
