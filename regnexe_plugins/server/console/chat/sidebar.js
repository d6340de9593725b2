// The list of the user's sessions, with its search box. On a narrow screen it opens over the conversation.

import { announce, get, poll } from "../api.js";
import { stored } from "../storage.js";
import { badge, button, el, fill, iconButton } from "../ui/dom.js";
import { dollars, facts, moment } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { searchBox } from "../ui/page.js";
import { statusBadge } from "./status.js";

const PAGE_SIZE = 50;
const REFRESH_MS = 10_000;

export const chatLink = (id) => `#chat/${encodeURIComponent(id)}`;

export class Sidebar {
  /** Is given the summary of the open session whenever the list has changed. */
  onCurrent = () => {};
  #currentId;
  #query = stored("sessions", "query");
  #limit = stored("sessions", "limit");
  #scroll = stored("sessions", "scroll");
  #list = el("ul");
  #note = el("p.muted", { role: "status" });
  #older = Object.assign(
    button("Show older", () => this.#showOlder(), "quiet"),
    { hidden: true },
  );
  #scroller = el("div.scroller", this.#list, this.#note, this.#older);
  /** The sessions on the page, as JSON. */
  #shown = null;

  constructor(currentId, signal) {
    this.#currentId = currentId;
    const search = searchBox("Search conversations", this.#query.get(""), (query) => {
      this.#query.set(query);
      announce("changed");
    });
    const start = el("a.button", { href: "#chat" }, icon("plus"), "New conversation");
    this.node = el("nav.sessions", { ariaLabel: "Conversations" }, start, search, this.#scroller);
    this.toggle = iconButton("list", "Conversations", () => this.#setOpen(!this.node.classList.contains("open")));
    this.toggle.classList.add("sidebar-toggle");
    this.#setOpen(false);
    this.node.onclick = ({ target }) => target.closest("a") && this.#setOpen(false);
    this.#scroller.addEventListener("scroll", () => this.#scroll.set(this.#scroller.scrollTop), { signal });
    // After a failure the last list stays, and the next turn tries again.
    poll(() => this.#load().catch(() => {}), REFRESH_MS, signal);
  }

  #setOpen(isOpen) {
    this.node.classList.toggle("open", isOpen);
    this.toggle.ariaExpanded = String(isOpen);
    if (isOpen) this.node.querySelector("a").focus();
  }

  async #load() {
    const [query, limit] = [this.#query.get(""), this.#limit.get(PAGE_SIZE)];
    const sessions = await get("sessions", { query, limit });
    fill(this.#note, !sessions.length && (query ? "No title has these words." : "No conversations yet."));
    this.#older.hidden = sessions.length < limit;
    if (JSON.stringify(sessions) === this.#shown) return;
    this.#shown = JSON.stringify(sessions);
    const focused = this.#list.contains(document.activeElement) && document.activeElement.hash;
    fill(
      this.#list,
      sessions.map((session) => this.#item(session)),
    );
    this.#scroller.scrollTop = this.#scroll.get(0);
    for (const link of this.#list.querySelectorAll("a")) if (link.hash === focused) link.focus({ preventScroll: true });
    const current = sessions.find((session) => session.session_id === this.#currentId);
    if (current) this.onCurrent(current);
  }

  #showOlder() {
    this.#limit.set(this.#limit.get(PAGE_SIZE) + PAGE_SIZE);
    this.#list.lastChild.firstChild.focus();
    announce("changed");
  }

  #item({ session_id: id, title, status, waiting, usage, updated_at: updatedAt }) {
    const state = waiting ? badge("waiting", "warn") : status !== "completed" && statusBadge(status);
    const meta = el("span.meta", facts(moment(updatedAt), usage.cost > 0 && dollars(usage.cost)));
    const link = el("a", { href: chatLink(id) }, el("span.title", title || "Untitled"), el("span.row", meta, state));
    if (id === this.#currentId) link.ariaCurrent = "true";
    return el("li", link);
  }
}
