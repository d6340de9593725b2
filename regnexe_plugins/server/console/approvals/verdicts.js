// The words for a decision, which are the same on a card, in a conversation and in the history.

const VERDICTS = {
  approve: { word: "approved", tone: "good" },
  edit: { word: "edited and approved", tone: "good" },
  reject: { word: "rejected", tone: "bad" },
  respond: { word: "responded to", tone: "accent" },
};
const ON_A_QUESTION = {
  reject: { word: "declined", tone: "plain" },
  respond: { word: "answered", tone: "accent" },
};

/** Returns the `word` and the badge's `tone` for a verdict. `reason` is why the call waited. */
export const verdictOf = (verdict, reason) => (reason === "question" && ON_A_QUESTION[verdict]) || VERDICTS[verdict];

/** Returns a phrase such as "approved by lena". */
export const decidedBy = ({ verdict, by }, reason) => verdictOf(verdict, reason).word + (by ? ` by ${by}` : "");

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
