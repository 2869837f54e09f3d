// Elements and words. Strings only ever become text nodes, never markup.

/** @type {(id: string) => HTMLElement} */
export const $ = (id) => document.getElementById(id);

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Makes these the parent's children, but keeps the nodes that have not changed, so that a refresh
 * does not undo a selection or swallow a click.
 * @type {(parent: Node, ...children: (Node | string)[]) => void}
 */
export function show(parent, ...children) {
  const shell = (node) => node.cloneNode(false);
  children.forEach((child, index) => {
    const fresh = typeof child === "string" ? new Text(child) : child;
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(fresh);
    else if (shell(old).isEqualNode(shell(fresh))) show(old, ...fresh.childNodes);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/**
 * Shows a message in an element, or hides it if there is none.
 * @type {(place: HTMLElement, message?: string | false | null) => void}
 */
export function say(place, message) {
  place.hidden = !message;
  show(place, message || "");
}

/** @type {(...parts: any[]) => string} */
export const facts = (...parts) => parts.filter(Boolean).join(" · ");

/** @type {(date: Date) => string} */
export const clock = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" }).format;

/** @type {(number: number) => string} */
export const count = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;

/** @type {(number: number) => string} */
export const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

/** @type {(number: number, noun: string) => string} */
export const several = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(millis: number) => string} */
export function duration(millis) {
  const seconds = Math.floor(millis / 1000);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  if (minutes) return `${minutes}m ${seconds % 60}s`;
  return seconds ? `${(Math.floor(millis / 100) / 10).toFixed(1)}s` : `${millis}ms`;
}

/** @type {(bytes: number) => string} */
export function size(bytes) {
  const power = [3, 2, 1].find((each) => bytes >= 1024 ** each) ?? 0;
  return `${count(bytes / 1024 ** power)} ${["B", "KB", "MB", "GB"][power]}`;
}

/**
 * A name, given in hex. In its text, bytes that are not UTF-8 become U+FFFD.
 * @type {(id: string) => { bytes: Uint8Array, text: string }}
 */
export function fromHex(id) {
  const bytes = Uint8Array.from(id.match(/../g) ?? [], (byte) => parseInt(byte, 16));
  return { bytes, text: new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes) };
}
