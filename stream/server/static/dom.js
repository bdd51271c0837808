// Building elements and wording numbers. Strings only ever become text nodes, so markup in the data stays text.

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child !== false && child != null));
  return element;
}

// A name from the data, isolated so that a right-to-left one doesn't reorder its neighbours.
export const name = (text) => h("bdi", {}, text);

export const card = (title, ...children) => h("section.card", {}, h("h2", {}, title), ...children);

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

export function staleRun({ changed, no_batches: noBatches }) {
  const words = " changed after the server started. The run and its steps keep to the earlier data until a restart.";
  return changed.length > 0 && !noBatches && h("p.stale", {}, "The dataset ", name(changed.join(", ")), words);
}

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== "");
  return h("dl.facts", {}, known.map(([key, value]) => [h("dt", {}, name(key)), h("dd", {}, value)]));
}

export const count = (number, digits = 0) => number.toLocaleString("en", { maximumFractionDigits: digits });

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const percent = (share) => `${count(100 * share, 1)}%`;

export const speedOf = (speed) => `${Number(speed).toFixed(2)}× speed`;

// "prompt_augment/leading_silence" is "leading silence".
export const transformName = (key) => key.replace(/\w*augment\//, "").replace("/", " ").replaceAll("_", " ");

export const width = (share) => `${100 * share}%`;

export function duration(seconds) {
  if (seconds >= 3600) return `${count(seconds / 3600, 1)} h`;
  return seconds >= 120 ? `${count(seconds / 60, 1)} min` : `${seconds.toFixed(1)} s`;
}
