// Names and answers are only ever set as text, never as markup.

const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)];

// Children that are null, undefined or false are left out.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child != null && child !== false));
  return made;
}

// Returns a name that a line may break between its parts, so that none breaks within a word.
function breakable(name) {
  const parts = name.split(/(?<=[_=/,]|[a-z]\.)(?=\w)/i);
  return element("span", "", ...parts.flatMap((part, index) => (index ? [element("wbr"), part] : [part])));
}

const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 12 });

// Five significant digits, as the page holds a metric, and all digits of a whole number.
function numberText(value, digits = 5) {
  if (value == null) return "–";
  const rounded = Math.abs(value) >= 10 ** (digits - 1) ? Math.round(value) : Number(value.toPrecision(digits));
  if (Math.abs(value) >= 1e12) return value.toExponential(digits - 1).replace(/\.?0+e/, "e").replace("-", "−");
  if (rounded !== 0 && Math.abs(rounded) < 1e-3) return rounded.toExponential().replace("-", "−");
  return NUMBERS.format(rounded).replace("-", "−");
}

// Makes the children of `shown` like those of `wanted`, and touches only what differs. So the focus, a selection, and
// what is scrolled or opened all stay. An element with data-drawn belongs to a script, and is left alone.
function patchChildren(shown, wanted) {
  const wantedIds = new Set([...wanted.children].map((child) => child.id));
  [...shown.children].filter((child) => child.id && !wantedIds.has(child.id)).forEach((child) => child.remove());
  const shownById = new Map([...shown.children].filter((child) => child.id).map((child) => [child.id, child]));
  let next = shown.firstChild;
  for (const child of [...wanted.childNodes]) {
    const same = child.id ? shownById.get(child.id) : !next?.id && next?.nodeName === child.nodeName && next;
    while (same && next !== same && !next.id) next = removed(next);
    if (same && same === next) next = next.nextSibling;
    else shown.insertBefore(same || child, next);
    if (same) patch(same, child);
  }
  while (next) next = removed(next);
}

// Removes a node, and returns the one after it.
function removed(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

function patch(shown, wanted) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-drawn") || shown.nodeName === "NOSCRIPT" || shown.isEqualNode(wanted)) return;
  for (const name of distinct([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    if (name === "open") continue;
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
    else if (shown.getAttribute(name) !== wanted.getAttribute(name)) shown.setAttribute(name, wanted.getAttribute(name));
  }
  patchChildren(shown, wanted);
}

function fill(container, ...children) {
  patchChildren(container, element("div", "", ...children));
}

function download(name, text) {
  const link = element("a");
  link.download = name;
  link.href = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// Without a byte-order mark, Excel misreads text beyond ASCII.
const downloadCsv = (name, text) => download(name, /[^\0-\x7f]/.test(text) ? `\ufeff${text}` : text);
