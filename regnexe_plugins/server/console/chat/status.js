// How the status of a run or a session is shown.

import { badge } from "../ui/dom.js";

const BADGES = {
  running: ["running", "accent"],
  interrupted: ["waiting", "warn"],
  completed: ["completed", "good"],
  limit: ["reached a limit", "warn"],
  error: ["failed", "bad"],
  unreadable: ["unreadable", "bad"],
};

export const statusBadge = (status) => badge(...(BADGES[status] ?? [status]));

/** Returns whether a run with this status is at work or waits for a person. */
export const isUnfinished = (status) => status === "running" || status === "interrupted";
