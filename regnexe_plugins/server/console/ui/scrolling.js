// Keeps a scrolling element where its reader wants it, while its one child loads and grows.

import { stored } from "../storage.js";

/** A view this many pixels from the end counts as being at the end. */
const NEAR_PIXELS = 8;
/** Content that comes later than this is new, and no reason to scroll. */
const LOADING_MS = 5000;

/** Returns to where the user last was at this address, as soon as enough of the content has loaded. */
export function keepScrollPosition(scroller, signal) {
  const place = () => stored("scroll", location.hash);
  let wanted = place().get(0);
  onResize(scroller, signal, () => {
    if (wanted) scroller.scrollTop = wanted;
    if (scroller.scrollTop >= wanted - 1) wanted = 0;
  });
  setTimeout(() => (wanted = 0), LOADING_MS);
  for (const type of ["wheel", "pointerdown", "keydown"]) scroller.addEventListener(type, () => (wanted = 0));
  scroller.addEventListener("scroll", () => wanted || place().set(scroller.scrollTop), { signal });
}

/**
 * Keeps the end in view until the user scrolls up or opens something, and again once they are back at the end.
 * `onChange` is told whether the end is followed. Returns a function that goes to the end and follows it.
 */
export function followEnd(scroller, signal, onChange) {
  const place = stored("scroll", location.hash);
  const isAtEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_PIXELS;
  let isFollowing = place.get(null) === null;
  let last = { top: 0, height: 0 };
  if (!isFollowing) keepScrollPosition(scroller, signal);

  function setFollowing(value) {
    isFollowing = value;
    last = { top: scroller.scrollTop, height: scroller.scrollHeight };
    onChange(value || isAtEnd());
  }

  function goToEnd() {
    scroller.scrollTop = scroller.scrollHeight;
    setFollowing(true);
    place.set(null);
  }

  // A scroll event comes a frame late, when more text may have arrived. So the distance from the end does not show
  // that the user has scrolled away. Only a move upwards does, unless the content has shrunk.
  function onScroll() {
    const movedUp = scroller.scrollTop < last.top && scroller.scrollHeight >= last.height;
    setFollowing(isAtEnd() || (isFollowing && !movedUp));
    place.set(isFollowing ? null : scroller.scrollTop);
  }

  scroller.addEventListener("scroll", onScroll, { signal });
  scroller.addEventListener(
    "click",
    ({ target }) => target.closest("summary") && !fitsWhole(scroller) && setFollowing(false),
  );
  onResize(scroller, signal, () => (isFollowing ? goToEnd() : setFollowing(false)));
  return goToEnd;
}

const fitsWhole = (scroller) => scroller.scrollHeight <= scroller.clientHeight;

function onResize(scroller, signal, callback) {
  const observer = new ResizeObserver(callback);
  observer.observe(scroller);
  observer.observe(scroller.firstElementChild);
  signal.addEventListener("abort", () => observer.disconnect());
}
