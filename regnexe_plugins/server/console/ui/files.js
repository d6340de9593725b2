// Shows a session's files, and lets the user view and download them.

import { getBlob, sessionPath } from "../api.js";
import { actionButton, errorLine } from "./actions.js";
import { openDialog } from "./dialog.js";
import { el } from "./dom.js";
import { fileSize } from "./format.js";
import { icon } from "./icons.js";
import { textBlock } from "./values.js";

// SVG and HTML can hold scripts, so they are shown as their source text.
const IMAGE = /^image\/(png|jpeg|gif|webp|avif)$/;
const TEXT = /^text\/|(json|xml|yaml|toml)$/;
const MAX_TEXT_BYTES = 1024 * 1024;

/** Returns a list of files, each given as `{digest, media_type, name, size}`, or null if there are none. */
export function fileList(sessionId, files) {
  if (!files?.length) return null;
  const error = errorLine();
  return el(
    "div.files",
    el(
      "ul.row",
      files.map((file) => fileItem(sessionId, file, error)),
    ),
    error,
  );
}

/** Returns the icon, the name and the size of a file. */
export function fileLabel({ name, size }, picture = icon("file")) {
  return el(
    "span.file-label",
    picture,
    el("span", el("span.title", name || "Untitled"), el("span.meta", fileSize(size))),
  );
}

/** Makes the browser save a blob under this name. */
export function save(blob, name) {
  // With a type of its own, a file that a tool wrote could be opened as a page of this site.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

function fileItem(sessionId, file, error) {
  const name = file.name || "Untitled";
  const load = () => getBlob(`${sessionPath(sessionId)}/files/${file.digest}`);
  const isImage = IMAGE.test(file.media_type);
  const canView = isImage || (TEXT.test(file.media_type) && file.size <= MAX_TEXT_BYTES);

  async function view() {
    const blob = await load();
    openDialog(name, isImage ? showImage(el("img", { alt: name }), blob) : textBlock(await blob.text()));
  }

  const label = fileLabel(file, isImage ? thumbnail(load) : undefined);
  const download = actionButton(icon("download"), error, async () => save(await load(), name), "quiet.icon-button");
  download.ariaLabel = download.title = `Download ${name}`;
  const viewButton = canView && Object.assign(actionButton(label, error, view, "quiet"), { title: `View ${name}` });
  return el("li.file", viewButton || label, download);
}

/** Returns a small picture. It is fetched when it first comes into view, since images can be large. */
function thumbnail(load) {
  const frame = el("span.thumbnail", icon("file"));
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    const blob = await load().catch(() => null);
    if (blob) frame.replaceChildren(showImage(el("img", { alt: "" }), blob));
  });
  observer.observe(frame);
  return frame;
}

function showImage(image, blob) {
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  return image;
}
