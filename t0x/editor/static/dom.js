// Making the page's elements.

export const $ = (id) => document.getElementById(id);

// Strings become text nodes, so nothing in a row or a template is ever read as markup.
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export const note = (text) => element("p", "note", text);
export const fault = (text) => element("p", "fault", ...withCode(text));
export const button = (text, onclick, className = "") => Object.assign(element("button", className, text), { onclick });
export const rowCount = (count) => `${count.toLocaleString("en")} ${count === 1 ? "row" : "rows"}`;

// Messages quote code between backticks, as they do in a terminal.
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? element("code", "", part) : part));
}

// Text that wraps only at `boundary`. A browser would also break `--model` after its dashes.
export function unbroken(text, boundary) {
  return text.split(boundary).map((part) => (part === " " ? part : element("span", "unbroken", part)));
}

export function definitions(pairs) {
  return pairs.map(([term, text]) => element("div", "", element("dt", "", term), element("dd", "", String(text))));
}

// `options` are pairs of a value and its text.
export function fillSelect(id, options, chosen) {
  $(id).replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  $(id).value = chosen;
}
