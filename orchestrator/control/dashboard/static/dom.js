// Building elements. Every string becomes a text node here, with what a person cannot see written as an escape.

const HIDDEN = /((?![\n\t])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
// An element for each would let a server freeze the page. Past this many, escapes are plain text.
const MAX_MARKED = 200;

function escaped(character) {
  const code = character.codePointAt(0);
  return code > 0xffff ? `\\U${code.toString(16).padStart(8, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
}

export function plain(text) {
  return text.split(HIDDEN).map((part, index) => (index % 2 ? escaped(part) : part)).join("");
}

function nodes(child) {
  if (child instanceof Node) return [child];
  if (child === null || child === undefined || child === false || child === "") return [];
  const parts = String(child).split(HIDDEN);
  if (parts.length > 2 * MAX_MARKED) return [plain(String(child))];
  return parts.map((part, index) => (index % 2 ? h("span.escape", escaped(part)) : part));
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).flatMap(nodes));
  return element;
}

function build(create, name, children) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== null && value !== undefined && value !== false) element.setAttribute(key, plain(String(value)));
  }
  return fill(element, children);
}

/** h("td.number", {title: "…"}, children…) */
export const h = (name, ...children) => build((tag) => document.createElement(tag), name, children);
export const svg = (name, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), name, children);

const drawn = new WeakMap();

/** Draws only when the data differs, so that selection and scrolling last. Focus returns to the same `data-key`. */
export function redraw(element, data, draw) {
  const state = JSON.stringify(data);
  if (drawn.get(element) === state) return;
  drawn.set(element, state);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, draw(data));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}
