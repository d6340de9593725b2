// One call of a tool, a skill or a sub-agent: its state, its arguments and result, its approval and its nested runs.

import { ApprovalCard } from "../approvals/card.js";
import { capitalised, decidedBy } from "../approvals/verdicts.js";
import { kindOf } from "../marketplace/kinds.js";
import { stored } from "../storage.js";
import { badge, Disclosure, el, fill, warning } from "../ui/dom.js";
import { fileList } from "../ui/files.js";
import { duration, facts, sumOfUsage, usageText } from "../ui/format.js";
import { argumentsView, resultView, titled } from "../ui/values.js";

const STATES = {
  running: "accent",
  waiting: "warn",
  done: "good",
  failed: "bad",
  rejected: "plain",
  "may have taken effect": "warn",
};
const CUT_OFF =
  "This call was still running when the run ended. It may have taken effect, so check before you repeat it.";
const FINISHED_LATE = "This call finished although the run was cancelled, so it has taken effect.";
const NO_OUTCOME = "This call started, and its outcome is unknown. It may have taken effect.";

export class Call {
  #clock;
  #context;
  #state = "";
  #arguments = {};
  #result = null;
  #usage = null;
  #startedAt = null;
  /** Whether a tool that is not safe to repeat has started, and has not been heard from since. */
  #isInFlight = false;
  /** How many attempts ended without a known outcome, and whether the call was started again after the last one. */
  #unknownOutcomes = 0;
  #ranAgain = false;
  #isAbandoned = false;
  /** The latest approval, its card, and its decision once there is one. */
  #asked = null;

  #badge = el("span");
  #meta = el("span.meta");
  #status = el("p.muted.text.status");
  #decisions = el("div.decision");
  #warning = el("div");
  #cards = el("div.stack");
  #children = el("div");
  #details;

  constructor({ capability_id: capability, step_id: stepId }, clock, context) {
    this.#clock = clock;
    this.#context = context;
    const kind = el("span.kind", "tool");
    kindOf(capability).then((name) => fill(kind, name));
    const summary = el("span.row", kind, el("code.name", capability), this.#badge, this.#meta);
    this.#details = new Disclosure(summary, () => this.#contents(), stored("call", context.sessionId, stepId));
    // What appears after a decision comes below the card, so that the card stays where it was.
    const below = [this.#cards, this.#decisions, this.#warning, this.#children, this.#status];
    this.node = el("div.call", this.#details.node, below);
  }

  start({ arguments: values, attempt, repeatable }) {
    this.#arguments = values;
    if (this.#asked?.decision?.verdict === "edit") this.#asked.card.showEdit(values);
    if (attempt === 0) return;
    this.#startedAt ??= this.#clock.seconds;
    this.#isInFlight = !repeatable;
    this.#ranAgain = this.#unknownOutcomes > 0;
    if (this.#ranAgain) this.#warn(`This call ${this.#timesRun()}. An earlier attempt may also have taken effect.`);
    this.#show("running");
  }

  showProgress(text) {
    fill(this.#status, text);
  }

  /** Adds the run of a skill or a sub-agent. From here on its own calls are what may take effect. */
  addChild(node) {
    this.#isInFlight = false;
    this.#children.append(node);
  }

  /** Adds a call that this call's tool made. */
  addInnerCall(node) {
    this.#children.append(el("div.nested", node));
  }

  addUsage(usage) {
    this.#usage = sumOfUsage(this.#usage, usage);
  }

  ask(approval) {
    this.#arguments = approval.arguments;
    this.#isInFlight = false;
    if (approval.reason === "outcome_unknown" && (this.#ranAgain || !this.#unknownOutcomes)) this.#unknownOutcomes++;
    this.#ranAgain = false;
    this.#asked = { approval, card: new ApprovalCard(approval, this.#context.user) };
    this.#cards.append(this.#asked.card.node);
    this.#show("waiting");
  }

  decide(decision) {
    const { approval } = Object.assign(this.#asked, { decision });
    this.#settleCard(decision);
    // A card that has stayed on the page says itself what was asked and who decided.
    if (this.#context.isReplaying) {
      const who = el("p.meta", `${capitalised(decidedBy(decision, approval.reason))}.`);
      const note = el("p.meta.text", decision.note && el("q", decision.note));
      this.#decisions.append(el("p.text", approval.question), who, note);
    }
    if (this.#unknownOutcomes) this.#warn(NO_OUTCOME);
    this.#show("running");
  }

  finish(result) {
    this.#result = result;
    if (this.#isAbandoned && this.#isInFlight && !result.is_error) this.#warn(FINISHED_LATE);
    this.#isInFlight = false;
    const state = this.#finalState();
    const time = this.#startedAt !== null && !this.#isAbandoned && duration(this.#clock.seconds - this.#startedAt);
    fill(this.#meta, facts(time, usageText(this.#usage)));
    this.#show(state);
    // The reason for a failure and a person's own words are shown without opening the call.
    const isOwnText = state === "answered" || state === "responded";
    if (result.is_error || isOwnText) fill(this.#status, result.text);
    this.#status.classList.toggle("error", state === "failed");
  }

  /** Notes that the goal has stopped with this status while the call was unfinished. It may yet be resumed. */
  pause(status) {
    if (this.#state !== "running") return;
    if (this.#isInFlight) this.#warn(CUT_OFF);
    this.#show(status === "interrupted" ? "waiting" : "stopped");
  }

  /** Undoes `pause`, when the goal is resumed. */
  carryOn() {
    if (!this.#result && !this.#isUndecided) this.#show("running");
  }

  /** Notes that the call will get no result, because its run has been cancelled or left behind. */
  abandon() {
    if (this.#result || this.#isAbandoned) return;
    this.#isAbandoned = true;
    if (this.#isUndecided) this.#settleCard();
    if (this.#isInFlight) this.#warn(CUT_OFF);
    else if (this.#unknownOutcomes) this.#warn(NO_OUTCOME);
    const mayHaveTakenEffect = this.#isInFlight || this.#unknownOutcomes > 0;
    this.#show(mayHaveTakenEffect ? "may have taken effect" : this.#startedAt === null ? "did not run" : "stopped");
  }

  get #isUndecided() {
    return Boolean(this.#asked) && !this.#asked.decision;
  }

  #finalState() {
    const isQuestion = this.#asked?.approval.reason === "question";
    if (this.#result.rejected) return isQuestion ? "declined" : "rejected";
    if (this.#result.is_error) return "failed";
    if (this.#ranAgain) return this.#timesRun();
    if (this.#asked?.decision?.verdict === "respond") return isQuestion ? "answered" : "responded";
    return "done";
  }

  #timesRun() {
    return this.#unknownOutcomes === 1 ? "ran twice" : `ran ${this.#unknownOutcomes + 1} times`;
  }

  #settleCard(decision) {
    if (this.#context.isReplaying) this.#asked.card.node.remove();
    else this.#asked.card.settle(decision);
  }

  #warn(text) {
    fill(this.#warning, warning(text));
  }

  #show(state) {
    this.#state = state;
    fill(this.#badge, badge(state, STATES[state] ?? (this.#ranAgain ? "warn" : "plain")));
    fill(this.#status);
    this.#details.refresh();
  }

  #contents() {
    const { text, files, is_error: isError } = this.#result ?? {};
    const result = this.#result && [resultView(text), fileList(this.#context.sessionId, files)];
    const wasEdited = this.#asked?.decision?.verdict === "edit";
    return [
      wasEdited && titled("Arguments asked for", argumentsView(this.#asked.approval.arguments)),
      titled("Arguments", argumentsView(this.#arguments)),
      result && titled(isError ? "Error" : "Result", result),
    ];
  }
}
