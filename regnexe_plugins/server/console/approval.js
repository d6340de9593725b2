// One call that waits, with the four ways to decide it.

import { announce, post, sessionPath } from "./api.js";
import { attempt, badge, button, el, errorLine, field, fill } from "./dom.js";
import { jsonBlock, jsonText, typedJson } from "./json.js";

const OUTCOME_UNKNOWN =
  "This call started, then timed out or was cut off, so it may already have taken effect. Check that first: " +
  "approving runs it again. If it did take effect, respond with its result.";

const FORMS = {
  reject: { label: "Message for the model", submit: "Reject the call", read: (message) => ({ message }) },
  edit: { label: "Arguments", submit: "Run as edited", read: (text) => ({ arguments: typedJson(text, "Arguments") }) },
  respond: { label: "Result to give in its place", submit: "Send the result", read: (result) => ({ result }) },
};

export function approvalCard(sessionId, approval, ...extras) {
  const { id, capability_id: capability, path } = approval;
  const doubtful = approval.reason === "outcome_unknown";
  const error = errorLine();
  const controls = el("div");

  const decide = (verdict, read) =>
    attempt(error, async () => {
      await post(`${sessionPath(sessionId)}/decisions`, { decisions: [{ id, verdict, ...read?.() }] });
      const note = el("p.muted", { tabIndex: -1 }, "The decision is recorded.");
      fill(controls, note);
      note.focus();
      announce("changed");
    });

  function showVerdicts() {
    const approve = button(doubtful ? "Run it again" : "Approve", decide("approve"), "primary");
    const others = ["Reject", "Edit", "Respond"].map((name) => button(name, () => showForm(name.toLowerCase())));
    fill(controls, el("div.row", approve, others));
    return others[0];
  }

  function showForm(verdict) {
    const { label, submit, read } = FORMS[verdict];
    const input =
      verdict === "edit" ? el("textarea.code", { rows: 6, value: jsonText(approval.arguments) }) : el("textarea");
    const actions = el("div.row", el("button.primary", submit), button("Back", () => showVerdicts().focus()));
    const onsubmit = decide(verdict, () => read(input.value));
    fill(controls, el("form.stack", { onsubmit }, field(label, input), actions));
    input.focus();
  }

  showVerdicts();
  return el(
    "section.approval.stack",
    { ariaLabel: `Approval of ${capability}` },
    el("div.row", badge(doubtful ? "outcome unknown" : "needs approval", "waiting"), el("code.name", capability)),
    path.length > 0 && el("p.muted", `Asked inside ${path.join(" › ")}`),
    doubtful && el("p", OUTCOME_UNKNOWN),
    jsonBlock(approval.arguments),
    controls,
    error,
    extras,
  );
}
