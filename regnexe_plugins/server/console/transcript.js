// Folds a session's events into the page: goals, answers, and the tree of calls and nested runs.

import { approvalCard } from "./approval.js";
import { badge, el, fill } from "./dom.js";
import { jsonBlock } from "./json.js";

const VERDICTS = { approve: "approved", reject: "rejected", edit: "edited", respond: "responded" };

const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
const tokens = (usage) =>
  `${usage.input_tokens.toLocaleString()} tokens in, ${usage.output_tokens.toLocaleString()} out`;
const facts = (...parts) => parts.filter(Boolean).join(" · ");

class Reply {
  text = el("p.text");
  reasoning = el("p.text.muted");
  thoughts = el("details", { hidden: true }, el("summary.muted", "Reasoning"), this.reasoning);
  meta = el("p.meta");
  node = el("div.reply", this.thoughts, this.text, this.meta);

  write({ text = "", reasoning = "" }, meta) {
    fill(this.text, text);
    fill(this.reasoning, reasoning);
    this.thoughts.hidden = !reasoning;
    this.meta.textContent = meta;
  }
}

class Call {
  state = el("span");
  meta = el("span.meta");
  arguments = el("div");
  result = el("pre");
  progress = el("p.muted");
  gate = el("div");
  children = el("div");

  constructor(capability) {
    const summary = el("summary", el("code.name", capability), this.state, this.meta);
    const details = el("details", summary, el("div.stack", this.arguments, this.result));
    this.node = el("div.call", details, this.progress, this.children, this.gate);
  }

  mark(text, kind) {
    fill(this.state, badge(text, kind));
    fill(this.gate);
    fill(this.progress);
  }
}

export class Transcript {
  node = el("div.transcript", { role: "log", ariaLabel: "Conversation" });
  /** "new", "running", or the status of the last result. */
  status = "new";
  #runs = new Map();
  #replies = new Map();
  #calls = new Map();
  #unfinished = new Set();
  #answer = "";

  constructor(sessionId) {
    this.sessionId = sessionId;
  }

  add(event) {
    this.#handlers[event.type]?.(event, event.data);
  }

  #handlers = {
    run_started: (event, { task }) => (event.step_id ? this.#startChild(event, task) : this.#startGoal(event, task)),
    run_resumed: () => (this.status = "running"),
    run_finished: (event, { result }) => {
      if (event.step_id) this.#call(event).usage = result.usage;
      else this.#finishGoal(event, result);
    },
    model_requested: (event, { model }) => {
      Object.assign(this.#reply(event), { started: event.time }).write({}, facts(model, "working…"));
    },
    text_delta: (event, { text }) => this.#reply(event).text.append(text),
    reasoning_delta: (event, { text }) => {
      this.#reply(event).thoughts.hidden = false;
      this.#reply(event).reasoning.append(text);
    },
    model_retried: (event, { reason }) => this.#reply(event).write({}, `Trying again: ${reason}`),
    model_replied: (event, data) => {
      const reply = this.#reply(event);
      reply.write(data, facts(data.model, duration(event.time - reply.started), tokens(data.usage)));
      this.#replies.delete(event.step_id);
      if (!event.path.length) this.#answer = data.text;
    },
    answer_refused: (event, { reason }) => this.#note(event, `The answer was sent back: ${reason}`),
    history_compacted: (event) => this.#note(event, "Earlier messages were summarised."),
    tool_called: (event, data) => {
      const call = Object.assign(this.#call(event), { started: event.time });
      call.mark("running", "running");
      fill(call.arguments, jsonBlock(data.arguments));
    },
    tool_progress: (event, { text }) => fill(this.#call(event).progress, text),
    tool_result: (event, { text, is_error: failed }) => {
      const call = this.#call(event);
      call.mark(failed ? "failed" : "done", failed ? "error" : "completed");
      fill(call.result, text);
      fill(call.meta, facts(call.verdict, duration(event.time - call.started), call.usage && tokens(call.usage)));
      this.#unfinished.delete(call);
    },
    approval_requested: (event, { approval }) => {
      const call = this.#call(event);
      call.mark("waiting", "waiting");
      fill(call.arguments, jsonBlock(approval.arguments));
      fill(call.gate, approvalCard(this.sessionId, approval));
    },
    approval_decided: (event, { verdict }) => {
      const call = Object.assign(this.#call(event), { verdict: VERDICTS[verdict] });
      if (call.gate.contains(document.activeElement)) call.node.querySelector("summary").focus();
      call.mark(call.verdict);
    },
  };

  #startGoal(event, task) {
    this.#abandonCalls();
    this.status = "running";
    this.#answer = "";
    this.#runs.set(event.run_id, { node: el("div.run"), started: event.time });
    this.node.append(el("article.turn", task && el("p.goal.text", task), this.#run(event)));
  }

  #startChild(event, task) {
    const node = el("div.run.nested", el("p.task.text", task));
    this.#runs.set(event.run_id, { node });
    this.#call(event).children.append(node);
  }

  #finishGoal(event, { status, final_text: text, error, usage }) {
    this.status = status;
    for (const reply of this.#replies.values()) fill(reply.meta);
    this.#replies.clear();
    if (status === "interrupted") return this.#holdCalls();
    if (status === "cancelled") this.#abandonCalls();
    const { node, started } = this.#runs.get(event.run_id);
    if (text && text !== this.#answer) node.append(el("pre", text));
    if (error) node.append(el("p.error.text", error));
    const totals = facts(duration(event.time - started), tokens(usage));
    node.append(el("p.row.outcome", badge(status, status), el("span.meta", totals)));
  }

  #holdCalls() {
    for (const call of this.#unfinished) fill(call.state, badge("waiting", "waiting"));
  }

  #abandonCalls() {
    for (const call of this.#unfinished) call.mark("stopped");
    this.#unfinished.clear();
  }

  #run = (event) => this.#runs.get(event.run_id).node;
  #note = (event, text) => this.#run(event).append(el("p.meta", text));

  #reply(event) {
    if (!this.#replies.has(event.step_id)) {
      const reply = Object.assign(new Reply(), { started: event.time });
      this.#replies.set(event.step_id, reply);
      this.#run(event).append(reply.node);
    }
    return this.#replies.get(event.step_id);
  }

  #call(event) {
    if (!this.#calls.has(event.step_id)) {
      const call = new Call(event.capability_id);
      this.#calls.set(event.step_id, call);
      this.#unfinished.add(call);
      this.#run(event).append(call.node);
    }
    return this.#calls.get(event.step_id);
  }
}
