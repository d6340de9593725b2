// The card of one call or question that waits for a person. Once it is decided, it keeps its place and its height,
// so that no other card slides under the pointer.

import { announce, get, post } from "../api.js";
import { badge, el, fill, warning } from "../ui/dom.js";
import { moment, oneOf, roughDuration } from "../ui/format.js";
import { argumentsView, titled } from "../ui/values.js";
import { answerControls, decisionControls } from "./controls.js";
import { capitalised, decidedBy, verdictOf } from "./verdicts.js";

const REASONS = {
  requires_approval: { label: "needs approval" },
  question: { label: "question" },
  tool_changed: {
    label: "tool changed",
    advice: "The earlier decision no longer holds. Check that the call still does what was meant.",
    afterwards: "The tool had changed since this call was first asked about.",
  },
  outcome_unknown: {
    label: "outcome unknown",
    advice:
      "This call started and gave no result, so it may already have taken effect. Check that before " +
      "you run it again. If it did take effect, respond with its result.",
    afterwards: "An earlier attempt gave no result, and may have taken effect.",
  },
};
const DROPPED = "This no longer waits, because its run was cancelled or its conversation was deleted.";
const DECISIONS_SEARCHED = 1000;

export class ApprovalCard {
  isSettled = false;
  #approval;
  #user;
  #badge = el("span");
  #waited;
  #warning;
  #arguments = el("div.stack");
  #controls;
  /** The verdict that this card has sent, if any. */
  #sent = null;

  /** `user` is who is signed in. `origin` is an element that says where the call comes from. */
  constructor(approval, user, origin) {
    this.#approval = approval;
    this.#user = user;
    const { capability_id: capability, reason, question, description, detail, path } = approval;
    const { label, advice } = REASONS[reason];
    const isQuestion = reason === "question";
    this.#waited = waitingTime(approval.requested_at);
    this.#controls = el("div.controls", { tabIndex: -1 }, this.#initialControls());
    this.#warning = (advice || detail) && warning([detail, advice].filter(Boolean).join(" "));
    fill(this.#badge, badge(label, isQuestion ? "accent" : "warn"));
    this.node = el(
      "div.approval.stack",
      { role: "group", ariaLabel: isQuestion ? `Question from ${capability}` : `Approval of ${capability}` },
      el("div.heading", this.#badge, this.#waited),
      isQuestion ? el("p.question.text", question) : el("div", el("code.name", capability), el("p.text", description)),
      (origin || path.length > 0) &&
        el("div.meta", origin, path.length > 0 && el("p", `Asked inside ${path.join(" › ")}`)),
      this.#warning,
      !isQuestion && fill(this.#arguments, argumentsView(approval.arguments)),
      this.#controls,
    );
    this.node.classList.toggle("asks", isQuestion);
  }

  /** Shows how the wait ended. `decision` has `verdict`, `by` and `note`, and is undefined if nobody decided. */
  settle(decision) {
    if (!this.isSettled) this.#showEnd(decision, decision?.verdict === this.#sent && decision.by === this.#user);
  }

  /** Shows the arguments that a person gave the call in place of those that were asked for. */
  showEdit(edited) {
    fill(
      this.#arguments,
      titled("Asked for", argumentsView(this.#approval.arguments)),
      titled("Approved instead", argumentsView(edited)),
    );
  }

  /** Asks the server how the wait ended, and shows that. */
  async settleFromHistory() {
    this.settle(await decisionOn(this.#approval));
  }

  #initialControls() {
    const { reason, approvers, can_decide: canDecide = !approvers } = this.#approval;
    if (!canDecide) {
      const who = approvers?.length ? `someone else with the role ${oneOf(approvers)}` : "an approver";
      return el("p.muted", `This waits for ${who}.`);
    }
    const controls = reason === "question" ? answerControls : decisionControls;
    return controls(this.#approval, (body) => this.#decide(body));
  }

  async #decide(body) {
    this.#sent = body.verdict;
    try {
      await post(`approvals/${encodeURIComponent(this.#approval.id)}`, body);
      this.settle({ ...body, by: this.#user, edited_arguments: body.arguments });
    } catch (error) {
      if (error.status !== 404 && error.status !== 409) throw error;
      const earlier = await decisionOn(this.#approval);
      if (!earlier && error.status === 409) throw error;
      this.#showEnd(earlier, false);
    } finally {
      announce("changed");
    }
  }

  #showEnd(decision, isOwn) {
    const { reason, detail } = this.#approval;
    const { word, tone } = decision ? verdictOf(decision.verdict, reason) : { word: "dropped" };
    const wasDeciding = this.#sent || this.#controls.querySelector("form")?.contains(document.activeElement);
    let message = decision ? `${capitalised(decidedBy(decision, reason))}.` : DROPPED;
    // A question can also be answered in the message box, and then nobody was quicker than this user.
    const wasOffered = reason !== "question" && this.#controls.querySelector("button");
    if (decision && !isOwn && (wasDeciding || wasOffered)) {
      message = `Already ${decidedBy(decision, reason)}.${this.#sent ? " Your decision was not recorded." : ""}`;
    }
    const note = decision?.note && el("p.muted.text", el("q", decision.note));
    const hadFocus = this.#controls.contains(document.activeElement);
    this.isSettled = true;
    this.node.style.minHeight = `${this.node.getBoundingClientRect().height}px`;
    this.node.classList.add("settled");
    this.#waited.remove();
    // The advice was about how to decide, so only the facts stay.
    if (this.#warning) fill(this.#warning.lastChild, REASONS[reason].afterwards ?? detail);
    if (decision?.edited_arguments) this.showEdit(decision.edited_arguments);
    fill(this.#badge, badge(word, tone));
    fill(this.#controls, wasDeciding && !isOwn ? warning(message) : el("p.verdict", message), note);
    if (hadFocus) this.#controls.focus({ preventScroll: true });
  }
}

/** Returns the entry of the audit that decided an approval, if there is one. */
async function decisionOn({ id, user_id, requested_at: requestedAt }) {
  const entries = await get("audit", { user_id, since: Math.floor(requestedAt), limit: DECISIONS_SEARCHED });
  return entries.find((entry) => entry.approval_id === id);
}

function waitingTime(since) {
  const node = el("time.waited.meta", { dateTime: new Date(since * 1000).toISOString(), title: moment(since) });
  node.ariaLive = "off"; // A screen reader would otherwise announce every second.
  return showWait(node);
}

function showWait(node) {
  const text = `waiting ${roughDuration((Date.now() - Date.parse(node.dateTime)) / 1000)}`;
  return node.textContent === text ? node : fill(node, text);
}

setInterval(() => document.querySelectorAll("time.waited").forEach(showWait), 1000);
