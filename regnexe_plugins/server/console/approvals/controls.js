// The buttons and forms with which a person decides on a call, or answers a question.

import { SchemaForm } from "../forms/schema-form.js";
import { isObject, jsonText, structureIn } from "../json.js";
import { keepingDraft, stored } from "../storage.js";
import { actionButton, actionForm, errorLine } from "../ui/actions.js";
import { guarded } from "../ui/click-guard.js";
import { button, el, fill, labelled } from "../ui/dom.js";

/** The verdicts that need a text. `read` turns that text into the fields of the decision. */
const FORMS = {
  reject: {
    opener: "Reject",
    label: "Message for the model",
    hint: "Optional. The call does not run.",
    submit: "Reject the call",
    read: (message) => ({ message }),
  },
  edit: {
    opener: "Edit",
    label: "Arguments",
    hint: "The call runs with this JSON object.",
    submit: "Run as edited",
    read(text) {
      const edited = structureIn(text);
      if (!isObject(edited)) throw new Error("This is not a JSON object. Check its braces, quotes and commas.");
      return { arguments: edited };
    },
  },
  respond: {
    opener: "Respond",
    label: "Result to give in its place",
    hint: "The call does not run. The model takes this text as its result.",
    submit: "Send the result",
    read(result) {
      if (!result.trim()) throw new Error("Write the text that the model should get as the result.");
      return { result };
    },
  },
};

/** Returns the controls for an approval. `decide` takes the body of a decision, and sends it. */
export function decisionControls(approval, decide) {
  const draft = (name) => stored("approval", approval.id, name);
  const openForm = draft("form");
  const node = el("div.stack");
  const error = errorLine();
  const note = keepingDraft(el("input", { maxLength: 10_000 }), draft("note"));
  const noteField = labelled("Note for the history", note, "The model does not see it.");
  noteField.hidden = !note.value;
  const send = (verdict, fields) => decide({ verdict, ...fields, note: note.value });

  function noteButton() {
    const reveal = button("Add a note", null, "quiet");
    reveal.onclick = () => {
      noteField.hidden = false;
      note.focus();
      reveal.remove();
    };
    return noteField.hidden && reveal;
  }

  function showVerdicts() {
    const text = approval.reason === "outcome_unknown" ? "Run it again" : "Approve";
    const approve = guarded(actionButton(text, error, () => send("approve"), "primary"));
    const openers = Object.entries(FORMS).map(([verdict, { opener }]) => {
      return Object.assign(
        button(opener, () => showForm(verdict).focus()),
        { name: verdict },
      );
    });
    fill(node, el("div.row.verdicts", approve, openers, noteButton()), noteField, fill(error));
    openForm.set(null);
  }

  function showForm(verdict) {
    const { label, hint, submit, read } = FORMS[verdict];
    const input = verdict === "edit" ? el("textarea.code", { value: jsonText(approval.arguments) }) : el("textarea");
    keepingDraft(input, draft(verdict));
    const submitButton = guarded(el(verdict === "reject" ? "button.danger" : "button.primary", submit));
    const back = button("Back", () => {
      showVerdicts();
      node.querySelector(`[name=${verdict}]`).focus();
    });
    const form = actionForm(submitButton, error, () => send(verdict, read(input.value)));
    const buttons = el("div.row", submitButton, back, noteButton());
    fill(node, fill(form, labelled(label, input, hint), buttons, noteField, fill(error)));
    openForm.set(verdict);
    return input;
  }

  if (openForm.get(null)) showForm(openForm.get());
  else showVerdicts();
  return node;
}

/** Returns the form for a question, with a field that fits the type of its answer. */
export function answerControls(approval, decide) {
  const schema = approval.answer_schema ?? { type: "string" };
  const fields = new SchemaForm("Answer", schema, stored("approval", approval.id, "answer"));
  const error = errorLine();
  const submit = guarded(el("button.primary", "Send the answer"));
  const decline = guarded(actionButton("Decline", error, () => decide({ verdict: "reject" })));
  const form = actionForm(submit, error, () => decide({ verdict: "respond", result: fields.read().value }));
  return fill(form, fields.node, el("div.row", submit, decline), error);
}
