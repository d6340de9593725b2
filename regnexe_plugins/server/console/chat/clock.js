// Counts the time for which a goal has been at work. It stands still while the run waits for a person, has stopped,
// or has lost its server.

/** A person can cause these at any time, so they do not show that the run was at work until then. */
const FROM_A_PERSON = new Set(["approval_decided", "steered"]);

export class Clock {
  seconds = 0;
  #lastTime;
  #isRunning = true;

  constructor(startTime) {
    this.#lastTime = startTime;
  }

  /** Moves the clock on to a recorded event. Streamed text is skipped, so that a reload shows the same times. */
  tick({ type, time, position, step_id: stepId }) {
    if (position === null || FROM_A_PERSON.has(type)) return;
    if (type === "run_resumed") this.#isRunning = true;
    else if (this.#isRunning) this.seconds += Math.max(0, time - this.#lastTime);
    if (type === "run_finished" && !stepId) this.#isRunning = false;
    this.#lastTime = time;
  }
}
