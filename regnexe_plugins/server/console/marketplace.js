// The Marketplace view: plugins page by page, search, load problems, and a form to try each capability.

import { get, post, sessionPath } from "./api.js";
import { argumentFields } from "./arguments.js";
import { attempt, badge, button, el, errorLine, fill, plural } from "./dom.js";
import { sessionView } from "./session.js";

const PAGE = 20;
const KINDS = { MCP_TOOL: "tool", SKILL: "skill", SUB_AGENT: "sub-agent" };

export function marketplaceView(signal) {
  const summary = el("p.muted", { role: "status", tabIndex: -1 });
  const results = el("div.stack");
  const search = el("input", { type: "search", ariaLabel: "Search", placeholder: "Search the marketplace" });
  let latest;

  async function show(load) {
    const mine = (latest = load());
    const [count, ...nodes] = await mine.catch((fault) => [null, el("p.error", { role: "alert" }, fault.message)]);
    if (mine !== latest) return;
    fill(summary, count);
    fill(results, ...nodes);
  }

  async function browse(offset) {
    const { plugins, total, problems } = await get(`plugins?limit=${PAGE}&offset=${offset}`);
    const turn = (text, to) => button(text, () => show(() => browse(to)).then(() => summary.focus()));
    const end = offset + plugins.length;
    return [
      total > PAGE ? `${offset + 1}–${end} of ${plural(total, "plugin")}` : plural(total, "plugin"),
      problems.length > 0 && problemList(problems),
      plugins.map((plugin) => pluginCard(plugin, signal)),
      el("div.row", offset > 0 && turn("Previous", offset - PAGE), end < total && turn("Next", end)),
    ];
  }

  async function find(query) {
    const found = await get(`capabilities?${new URLSearchParams({ query, limit: PAGE })}`);
    const rows = found.map((capability) => capabilityRow(capability, signal));
    return found.length ? [`${plural(found.length, "result")}, best first`, el("div.card", rows)] : ["No match."];
  }

  const refresh = () => show(() => (search.value.trim() ? find(search.value) : browse(0)));
  let typing;
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(refresh, 200);
  };
  refresh();
  return el("div.page", el("h1", { tabIndex: -1 }, "Marketplace"), search, summary, results);
}

function problemList(problems) {
  const items = problems.map(({ source, reason }) => el("li", el("code", source), el("p.text", reason)));
  return el("details.problems", el("summary", plural(problems.length, "load problem")), el("ul.stack", items));
}

function pluginCard({ plugin_id: id, name, version, description, tags, capabilities }, signal) {
  const title = el("div.row", el("h2", name || id), el("span.meta", `${id} ${version}`), tags.map((tag) => badge(tag)));
  const rows = capabilities.map((capability) => capabilityRow(capability, signal));
  return el("section.card", el("header", title, el("p.muted", description)), rows);
}

function capabilityRow(capability, signal) {
  const { capability_id: id, type, description, allowed_tools: borrowed, model } = capability;
  const owned = el("div");
  const panel = el("div.trial", { hidden: true });
  const toggle = el("button", { ariaLabel: `Try ${id}`, ariaExpanded: "false" }, "Try");
  toggle.onclick = () => {
    if (!panel.firstChild) fill(panel, trial(capability, signal));
    panel.hidden = !panel.hidden;
    toggle.ariaExpanded = String(!panel.hidden);
  };
  if (type === "SUB_AGENT") ownedBy(capability).then((tools) => tools.length && fill(owned, ownedList(tools)));
  const marks = [capability.read_only && badge("read-only"), capability.requires_approval && badge("gated", "waiting")];
  const about = el(
    "div.about",
    el("div.row", el("code.name", id), badge(KINDS[type], type), marks, model && el("span.meta", model)),
    el("p.text", description),
    borrowed.length > 0 && el("p.row", el("span.label", "Borrows"), borrowed.map((each) => el("code", each))),
    owned,
  );
  return el("div.capability", about, toggle, panel);
}

/** Search results do not say what a sub-agent owns; its plugin does. */
async function ownedBy({ capability_id: id, plugin_id: pluginId, owns }) {
  if (owns) return owns;
  const plugin = await get(`plugins/${encodeURIComponent(pluginId)}`).catch(() => null);
  return plugin?.capabilities.find((each) => each.capability_id === id)?.owns ?? [];
}

const ownedList = (tools) =>
  tools.map(({ name, description }) =>
    el("p.row", el("span.label", "Owns"), el("code", name), el("span.muted", description)),
  );

function trial({ capability_id, parameters }, signal) {
  const fields = argumentFields(parameters);
  const error = errorLine();
  const outcome = el("div");
  let following;
  const onsubmit = attempt(error, async () => {
    const call = { capability_id, arguments: fields.read() };
    const { session_id: id } = await post("sessions");
    await post(`${sessionPath(id)}/runs`, call);
    following?.abort();
    following = new AbortController();
    fill(outcome, sessionView(id, AbortSignal.any([signal, following.signal])));
  });
  const form = el("form.stack", { onsubmit }, fields.nodes, el("div.row", el("button.primary", "Run")), error);
  return [form, outcome];
}
