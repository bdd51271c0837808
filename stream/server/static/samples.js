import { get, newest } from "./api.js";
import { count, counted, duration, fill, h, name, percent, problem } from "./dom.js";
import { changed, current, replace } from "./route.js";
import { samplePanel } from "./sample.js";

const PAGE = 50;
const FIELDS = { any: "Anywhere", text: "In the text", speaker: "In the speaker", id: "In the id" };
const TYPING_MS = 200;
const INDEXING_MS = 1000;

export function samplesView(run, dataset) {
  const [status, list, pages] = [h("div.status", { role: "status" }), h("div.results"), h("div.pages")];
  const panel = samplePanel(run);
  const search = newest((error) => (fill(status, problem(error)), fill(list), fill(pages)));
  let typing, polling, searched;

  const submit = () => replace({ q: words.value, field: field.value === "any" ? null : field.value, offset: null });
  const oninput = () => (clearTimeout(typing), (typing = setTimeout(submit, TYPING_MS)));
  const placeholder = "Search text, speaker or id";
  const words = h("input", { type: "search", dir: "auto", maxlength: 500, placeholder, "aria-label": placeholder, oninput });
  const options = Object.entries(FIELDS).map(([value, label]) => h("option", { value }, label));
  const field = h("select", { "aria-label": "Where to search", onchange: submit }, options);

  function load(query) {
    clearTimeout(polling);
    search(async (signal) => {
      const found = await get(`api/datasets/${dataset}/samples`, { ...query, limit: PAGE }, signal);
      fill(status, describe(found, query));
      fill(list, found.samples.map((sample) => result(sample, query.q)));
      fill(pages, pager(Number(query.offset ?? 0), found));
      markChosen();
      if (found.indexed < 1 && !found.index_error) polling = setTimeout(() => load(query), INDEXING_MS);
    });
  }

  function markChosen() {
    for (const item of list.children) {
      item.href = changed({ row: item.dataset.row, speed: null });
      item.setAttribute("aria-current", item.dataset.row === current().params.row);
    }
  }

  function onKey(event) {
    const inField = event.target.matches("select, audio, input:not([type=search])");
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "/" && event.target !== words) words.focus();
    else if (move && !inField) {
      const items = [...list.children];
      const next = items[items.findIndex((item) => item.dataset.row === current().params.row) + move];
      next?.focus();
      if (next) location.replace(next.href);
    } else return;
    event.preventDefault();
  }
  addEventListener("keydown", onKey);

  const finder = h("section.finder", {}, h("div.row", {}, words, field), status, list, pages);
  return {
    element: h("div.split", {}, finder, panel.element),
    update(params) {
      const { q, field: where, speaker, from_seconds, under_seconds, offset } = params;
      const query = { q, field: where, speaker, from_seconds, under_seconds, offset };
      if (document.activeElement !== words) words.value = q ?? "";
      field.value = where ?? "any";
      if (searched !== JSON.stringify(query)) load(query);
      searched = JSON.stringify(query);
      markChosen();
      panel.show(dataset, params.row, params.speed);
    },
    close() {
      [typing, polling].forEach(clearTimeout);
      removeEventListener("keydown", onKey);
      search(() => {});
      panel.close();
    },
  };
}

// A filter's or a page's link keeps whichever sample is chosen by the time it is followed.
function action(tag, changes, ...children) {
  return h(tag, { onclick: () => location.assign(changed(changes)) }, ...children);
}

function describe({ total, indexed, index_error: error }, { speaker, from_seconds: from, under_seconds: under }) {
  const filter = (changes, ...label) => action("button.tag", { ...changes, offset: null }, ...label, " ✕");
  const lengths = under ? `${from ?? 0} to ${under} s` : `${from} s or more`;
  const partial = `Text has been searched in ${percent(indexed)} of the samples.`;
  return [
    h("span", {}, total ? counted(total, "sample") : "No sample matches."),
    speaker && filter({ speaker: null }, "by ", name(speaker)),
    (from ?? under) && filter({ from_seconds: null, under_seconds: null }, lengths),
    indexed < 1 && !error && h("p.notice", {}, h("progress", { value: indexed }), `${partial} The rest is being indexed.`),
    error && problem(new Error(`${partial} ${error}`)),
  ];
}

function result({ row, id, speaker, seconds, text }, words) {
  return h(
    "a",
    { "data-row": row },
    h("span.text", { dir: "auto" }, text ? marked(text, words) : h("span.quiet", {}, "No text")),
    h("span.about", {}, name(id), speaker && name(speaker), h("span", {}, duration(seconds))),
  );
}

// As the server compares text: without case, accents, Arabic's vowel marks and tatweel.
const fold = (text) => text.normalize("NFKD").replace(/[\p{Mn}\u0640]/gu, "").toLowerCase();

function marked(text, words = "") {
  const [letters, wanted] = [[...text], fold(words.trim())];
  const folded = letters.map(fold);
  const found = wanted ? folded.join("").indexOf(wanted) : -1;
  if (found < 0) return text;
  // For each unit of the folded text, the letter that it came from. A letter's marks go with it.
  const origins = folded.flatMap((part, place) => Array(part.length).fill(place));
  const [start, end] = [origins[found], origins[found + wanted.length] ?? letters.length];
  const part = (...range) => letters.slice(...range).join("");
  return [part(0, start), h("mark", {}, part(start, end)), part(end)];
}

function pager(offset, { total, samples }) {
  if (total <= PAGE && !offset) return [];
  const button = (label, to, disabled) => Object.assign(action("button", { offset: to || null }, label), { disabled });
  return [
    button("Previous", Math.max(offset - PAGE, 0), offset === 0),
    h("span.quiet", {}, samples.length > 0 && `${count(offset + 1)} to ${count(offset + samples.length)}`),
    button("Next", offset + PAGE, offset + PAGE >= total),
  ];
}
