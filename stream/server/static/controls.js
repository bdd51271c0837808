// Inputs and page buttons that several views have. Each writes to the address, and `show` follows it.

import { count, fill, h } from "./dom.js";
import { changed, replace } from "./route.js";

const TYPING_MS = 200;

export function searchBox(placeholder) {
  let typing;
  const submit = () => element.isConnected && replace({ q: element.value, offset: null });
  const oninput = () => (clearTimeout(typing), (typing = setTimeout(submit, TYPING_MS)));
  const element = h("input", { type: "search", dir: "auto", maxlength: 500, placeholder, "aria-label": placeholder, oninput });
  return { element, show: (words = "") => document.activeElement === element || (element.value = words) };
}

// The first of the `labels` is the default, which the address leaves out.
export function chooser(key, label, labels = {}) {
  const onchange = () => replace({ [key]: element.selectedIndex ? element.value : null, offset: null });
  const element = h("select", { "aria-label": label, onchange });
  let chosen;
  function show(value) {
    element.value = chosen = value;
    if (element.selectedIndex < 0) element.selectedIndex = 0;
  }
  function offer(pairs) {
    fill(element, pairs.map(([value, text]) => h("option", { value }, text)));
    show(chosen);
  }
  offer(Object.entries(labels));
  return { element, show, offer };
}

// A filter's or a page's link keeps whichever sample is chosen by the time it is followed.
export function action(tag, changes, ...children) {
  return h(tag, { onclick: () => location.assign(changed(changes)) }, ...children);
}

export function pager(offset, size, shown, total) {
  if (total <= size && !offset) return [];
  const button = (label, to, disabled) => Object.assign(action("button", { offset: to || null }, label), { disabled });
  const last = Math.max(Math.ceil(total / size) - 1, 0) * size;
  return [
    button("Previous", Math.min(Math.max(offset - size, 0), last), offset === 0),
    h("span.quiet", {}, shown > 0 && `${count(offset + 1)} to ${count(offset + shown)}`),
    button("Next", offset + size, offset + size >= total),
  ];
}

// Calls `action` with the values, unless they are those of the call before.
export function whenChanged(action) {
  let last;
  return (values) => last === (last = JSON.stringify(values)) || action(values);
}
