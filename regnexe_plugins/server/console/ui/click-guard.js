// Keeps a button with consequences, such as Approve, from taking a click that was not meant for it.
//
// A guarded button ignores clicks for a moment after it has done its work, which stops a double click. It does the same
// after it has appeared or moved under the pointer, because the person was then aiming at something else.

const PAUSE_MS = 700;

/** The number of reasons for which each button ignores clicks at the moment. */
const holds = new WeakMap();
const guardedButtons = new WeakSet();
let lastPointerEvent = null;

export const isHeld = (button) => holds.get(button) > 0;

/** Marks a button as unavailable, and returns a function that ends this. Unlike `disabled`, it keeps the focus. */
export function hold(button) {
  const change = (by) => {
    holds.set(button, (holds.get(button) ?? 0) + by);
    button.ariaDisabled = isHeld(button) ? "true" : null;
  };
  change(+1);
  return () => change(-1);
}

/** Guards a button, and returns it. */
export function guarded(button) {
  guardedButtons.add(button);
  return button;
}

/** Makes a guarded button ignore clicks until the pause has passed, counted from the time `since`. */
export function pause(button, since = performance.now()) {
  if (!guardedButtons.has(button)) return;
  const remaining = since + PAUSE_MS - performance.now();
  if (remaining > 0) setTimeout(hold(button), remaining);
}

function noticeArrival(event) {
  const button = event.target.closest("button");
  if (!button || !lastPointerEvent || button.contains(lastPointerEvent.target)) return;
  // The pointer was last seen on another element. If that was where the button is now, it was the button that moved.
  const { clientX: x, clientY: y, timeStamp } = lastPointerEvent;
  const { left, right, top, bottom } = button.getBoundingClientRect();
  if (x < left + 1 || x > right - 1 || y < top + 1 || y > bottom - 1) return;
  // A finger does not hover, so for touch the pause is counted from the previous tap.
  pause(button, event.pointerType === "touch" ? timeStamp : undefined);
}

addEventListener("pointerover", noticeArrival);
for (const type of ["pointermove", "pointerdown"]) addEventListener(type, (event) => (lastPointerEvent = event));
